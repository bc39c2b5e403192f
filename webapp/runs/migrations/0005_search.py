from typing import Any

from django.db import migrations

from environments.trajectory import Step, Trajectory
from webapp.database import batches, update_rows
from webapp.runs import search

MAKE = {
    "sqlite": [
        """CREATE VIRTUAL TABLE runs_search USING fts5(
            text, content=runs_words, content_rowid=id, tokenize=ascii, detail=none, columnsize=0)""",
        """CREATE TRIGGER runs_words_in AFTER INSERT ON runs_words BEGIN
            INSERT INTO runs_search (rowid, text) VALUES (new.id, new.text); END""",
        """CREATE TRIGGER runs_words_out AFTER DELETE ON runs_words BEGIN
            INSERT INTO runs_search (runs_search, rowid, text) VALUES ('delete', old.id, old.text); END""",
    ],
    "postgresql": [
        """CREATE INDEX runs_search ON runs_words
            USING gin (array_to_tsvector(string_to_array(trim(text), ' ')))"""
    ],
}
DROP = {
    "sqlite": [
        "DROP TRIGGER runs_words_in",
        "DROP TRIGGER runs_words_out",
        "DROP TABLE runs_search",
    ],
    "postgresql": ["DROP INDEX runs_search"],
}


def make(apps: Any, editor: Any) -> None:
    for statement in MAKE[editor.connection.vendor]:
        editor.execute(statement)
    rollouts, steps = apps.get_model("runs", "Rollout"), apps.get_model("runs", "Step")
    ended = rollouts.objects.filter(state__in=("scored", "unscored"))
    for ids in batches(list(ended.values_list("id", flat=True)), 200):
        prompts = ended.filter(id__in=ids).values_list("id", "stored__prompt")
        played = {id_: Trajectory("", prompt) for id_, prompt in prompts}
        stored = steps.objects.filter(rollout_id__in=ids).order_by("rollout_id", "number")
        for id_, body in stored.values_list("rollout_id", "body"):
            played[id_].steps.append(Step.from_plain(body))
        search.index(row for id_, each in played.items() for row in search.rows(id_, each))


def drop(apps: Any, editor: Any) -> None:
    for statement in DROP[editor.connection.vendor]:
        editor.execute(statement)
    apps.get_model("runs", "Words").objects.all().delete()


def link_regrades(apps: Any, _: Any) -> None:
    rollouts, originals = apps.get_model("runs", "Rollout"), dict[int, int]()
    again = rollouts.objects.filter(run__kind="regrade").order_by("id")
    for id_, parent in again.values_list("id", "parent"):
        originals[id_] = originals.get(parent, parent)
    update_rows(rollouts, ("original",), ((first, id_) for id_, first in originals.items()))


class Migration(migrations.Migration):
    dependencies = [("runs", "0004_imports")]
    operations = [
        migrations.RunPython(make, drop),
        migrations.RunPython(link_regrades, migrations.RunPython.noop),
    ]
