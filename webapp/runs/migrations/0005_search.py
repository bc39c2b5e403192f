from typing import Any

from django.db import migrations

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


def drop(apps: Any, editor: Any) -> None:
    for statement in DROP[editor.connection.vendor]:
        editor.execute(statement)


class Migration(migrations.Migration):
    dependencies = [("runs", "0004_imports")]
    operations = [migrations.RunPython(make, drop)]
