"""`rewardlab push` and `pull`, and `rewardlab.connect`, against a server in this process."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from textwrap import dedent

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

import rewardlab
from environments.common.errors import InputError
from rewards.folder import EnvironmentFolder
from rewards.sync.merge import digests_of, merge
from tests.samples import ROOT, manifest, read_jsonl, write_files, write_folder
from webapp.accounts import tokens
from webapp.catalog import versions
from webapp.catalog.models import Environment
from webapp.cli import flags
from webapp.cli.commands import sync

HAND_WRITTEN = {
    "environment.yaml": dedent("""\
        # Our sums.
        format: 1
        name: Sums
        tasks:
          file: sums.csv   # from the teacher
          id: "{{ n }}"
          prompt: "What is {{ n }} plus 1?"
          target: "{{ answer }}"

        reward:
          parts:
          # What counts.
          - name: correct
            grader: { type: number }
          - name: style
            weight: 0.5  # not too much
            grader: {type: python, file: grade.py, include: [checks/]}
        """),
    "sums.csv": "n,answer\n1,2\n2,3\n3,4\n",
    "grade.py": "def grade(task):\n    return 1\n",
    "checks/words.txt": "please\n",
    "checks/old.txt": "old\n",
    "notes.md": "Only ours.\n",
    ".env": "KEY=secret\n",
}


@pytest.fixture
def run(live_server, project, monkeypatch, capsys):
    """Gives the exit status and all that was printed."""
    monkeypatch.setenv("REWARDLAB_URL", live_server.url)
    monkeypatch.setenv("REWARDLAB_TOKEN", tokens.create(project, None, "git")[1])

    def call(command, *arguments, status=0):
        given, found = flags.build()[0].parse_args([command, *map(str, arguments)]), 0
        try:
            getattr(sync, command)(given)
        except SystemExit as ended:
            found = ended.code
        said = "".join(capsys.readouterr())
        assert found == status, said
        return said

    return call


@pytest.fixture
def server(api):
    """Edits the only environment, as the browser would."""

    class Server:
        path = property(lambda _: f"environments/{Environment.objects.get().pk}/")
        reward = property(lambda _: deepcopy(Environment.objects.get().head.reward.data))
        version = property(lambda _: Environment.objects.get().head_number)

        @property
        def tasks(self):
            lines = api("get", f"{self.path}contents/").getvalue().splitlines()[1:]
            return {task["id"]: task for task in map(json.loads, lines)}

        def save(self, **change):
            api("post", f"{self.path}versions/", change)

        def weigh(self, index, weight):
            (reward := self.reward)["parts"][index]["weight"] = weight
            self.save(reward=reward)

        def remove(self, key):
            change = versions.VersionChange(remove=[key])
            versions.save(Environment.objects.get(), change, versions.SaveInfo())

    return Server()


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {str(p.relative_to(folder)): (p.read_bytes(), p.stat().st_mtime_ns) for p in paths}


def changed(folder, before):
    now = files(folder)
    return {name for name in {*now, *before} if now.get(name) != before.get(name)}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def tasks_in(folder):
    return {task.id: task.plain() for task in EnvironmentFolder.open(folder).tasks()}


def test_edits_to_different_things_meet_also_from_a_clone(run, server, tmp_path):
    mine = write_folder(tmp_path / "mine")
    assert "Created “Sums” with 3 tasks" in run("push", mine)
    state = (mine / ".rewardlab.json").read_text()
    assert not any(word in state for word in ("http", "localhost", str(tmp_path)))
    clone, before = shutil.copytree(mine, tmp_path / "clone"), files(mine)
    assert ("nothing to pull" in run("pull", mine), "nothing" in run("push", mine)) == (True, True)
    assert (changed(mine, before), server.version) == (set(), 1)

    server.weigh(2, 0.3)
    server.save(tasks=[server.tasks["3"] | {"target": "40"}])
    edit(clone / "tasks.jsonl", "What is 1 plus", "Say 1 plus")
    said = run("push", clone)
    assert "Pushed task 1." in said
    assert "To pull from the server: reward, task 3." in said
    assert (server.reward["parts"][2]["weight"], server.tasks["3"]["target"]) == (0.3, "40")
    assert "nothing to push" in run("push", clone)

    edit(mine / "tasks.jsonl", "What is 2 plus", "Tell 2 plus")
    typed = (mine / "tasks.jsonl").read_text().splitlines()[1]
    assert "To push from the folder: task 2." in run("pull", mine)
    assert (mine / "tasks.jsonl").read_text().splitlines()[1] == typed
    run("push", mine)
    run("pull", clone)
    run("pull", tmp_path / "new" / "sums")
    assert tasks_in(mine) == tasks_in(clone) == tasks_in(tmp_path / "new/sums") == server.tasks
    assert EnvironmentFolder.open(clone).manifest.reward.plain() == server.reward


def test_a_conflict_shows_the_diff_and_changes_nothing(run, server, tmp_path):
    run("push", folder := write_folder(tmp_path / "sums"))
    server.weigh(2, 0.3)
    server.save(tasks=[{"id": "new", "prompt": "Theirs."}])
    edit(folder / "environment.yaml", "weight: 0.1", "weight: 0.7")
    edit(folder / "tasks.jsonl", "What is 1", "Say 1")
    before = files(folder)
    for command in ("push", "pull"):
        said = run(command, folder, status=1)
        assert "-    weight: 0.3\n+    weight: 0.7\n" in said
    assert (changed(folder, before), server.version) == (set(), 3)
    run("push", folder, "--overwrite")
    assert (server.reward["parts"][2]["weight"], "new" in server.tasks) == (0.7, True)

    stranger = write_folder(tmp_path / "same-name", 2)
    assert "was never in step" in run("push", stranger, status=1)
    run("pull", stranger, "--overwrite")
    assert tasks_in(stranger) == server.tasks


def test_a_hand_written_folder_survives_a_pull(run, server, api, tmp_path):
    folder = write_files(tmp_path / "sums", HAND_WRITTEN)
    run("push", folder)
    sent = api("get", f"{server.path}contents/").getvalue()
    assert (b"please" in sent, b"secret" in sent, b"Only ours" in sent) == (True, False, False)
    before, reward = files(folder), server.reward
    reward["parts"][1]["weight"] = 0.25
    code = reward["parts"][1]["grader"]
    code["source"] = code["source"].replace("1", "0")
    code["include"] = {"checks/words.txt": "please\n", "checks/new.txt": "new\n"}
    server.save(reward=reward)
    run("pull", folder)
    manifest = HAND_WRITTEN["environment.yaml"].replace("0.5  #", "0.25 #")
    assert (folder / "environment.yaml").read_text() == manifest
    written = {"environment.yaml", "grade.py", "checks/new.txt", "checks/old.txt"}
    assert changed(folder, before) == {*written, ".rewardlab.json"}

    before = files(folder)
    server.save(tasks=[server.tasks["2"] | {"split": "held_out"}, {"id": "x", "prompt": "{{ x }}"}])
    server.remove("1")
    assert "sums.csv stays as it is" in run("pull", folder)
    assert changed(folder, before) == {"environment.yaml", "task_edits.jsonl", ".rewardlab.json"}
    assert tasks_in(folder) == server.tasks
    assert "nothing to push" in run("push", folder)
    edit(folder / "environment.yaml", "What is", "Work out")
    run("push", folder)
    assert [server.tasks["2"][key] for key in ("prompt", "split")] == [
        "Work out 2 plus 1?",
        "held_out",
    ]
    edit(folder / "sums.csv", "2,3", "2,30")
    with pytest.raises(
        InputError, match=r"task_edits\.jsonl: line 2: the row of task “2” has chan"
    ):
        run("push", folder)


@pytest.mark.either_database
def test_pulled_code_never_replaces_other_files_or_enters_a_hidden_folder(run, server, tmp_path):
    folder = write_files(tmp_path / "sums", HAND_WRITTEN | {"train.py": "ours"})
    run("push", folder)
    before, reward = files(folder), server.reward
    code = {"type": "python", "source": "def grade(task):\n    return 0\n"}
    reward["parts"] += [
        {"name": "a", "grader": code | {"file": "train.py"}},
        {"name": "b", "grader": code | {"file": "grade.py", "include": {"checks/more.txt": "b"}}},
        {"name": "c", "grader": code | {"include": {".git/hooks/pre-commit": "false"}}},
    ]
    server.save(reward=reward)
    run("pull", folder)
    new = {"code-2/train.py", "code-2/grade.py", "code-2/checks/more.txt"}
    assert changed(folder, before) == {*new, "environment.yaml", ".rewardlab.json"}
    assert EnvironmentFolder.open(folder).manifest.reward.plain() == server.reward


def with_included(tmp_path, included):
    grader = {"type": "python", "file": "grade.py", "include": [included]}
    reward = {"parts": [{"name": "own", "grader": grader}]}
    written = {
        "environment.yaml": manifest(tasks={"file": "data/t.jsonl"}, reward=reward),
        "data/t.jsonl": [{"prompt": "Hi."}],
        "data/words.txt": "please",
        "grade.py": HAND_WRITTEN["grade.py"],
    }
    return write_files(tmp_path, written)


def test_a_pull_never_takes_the_tasks_away_with_a_grader_s_files(run, server, tmp_path):
    run("push", with_included(tmp_path, "data/"))
    reward = server.reward
    del reward["parts"][0]["grader"]["include"]["data/t.jsonl"]
    server.save(reward=reward)
    with pytest.raises(InputError, match="nothing was changed"):
        run("pull", tmp_path)
    assert read_jsonl(tmp_path / "data/t.jsonl") == [{"prompt": "Hi."}]


def test_a_pull_ends_where_a_grader_includes_the_whole_folder(run, server, tmp_path):
    run("push", with_included(tmp_path, "."))
    grader = {"type": "python", "file": "other.py", "source": HAND_WRITTEN["grade.py"]}
    server.save(reward={"parts": [*server.reward["parts"], {"name": "new", "grader": grader}]})
    with pytest.raises(InputError, match="nothing was changed"):
        run("pull", tmp_path)


def test_what_belongs_to_no_version_travels_too(run, server, api, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "word-problems", tmp_path / "words")
    run("push", folder)
    test = {"name": "Empty", "task": next(iter(server.tasks)), "completion": "", "at_most": 0}
    api("post", f"{server.path}reward-tests/", test)
    api("patch", server.path, {"name": "Stories"})
    run("pull", folder)
    assert [row["name"] for row in read_jsonl(folder / "reward_tests.jsonl")] == ["Empty"]
    typed = (ROOT / "examples/word-problems/environment.yaml").read_text()
    added = "reward_tests:\n  file: reward_tests.jsonl\n"
    assert (folder / "environment.yaml").read_text() == typed.replace(
        "Word problems", "Stories"
    ) + added
    clone = shutil.copytree(folder, tmp_path / "clone")
    edit(folder / "environment.yaml", added, "")
    assert "Pushed 1 reward test." in run("push", folder)
    assert (Environment.objects.get().reward_tests.count(), server.version) == (0, 1)
    run("pull", clone)
    assert (clone / "environment.yaml").read_text() == (folder / "environment.yaml").read_text()


@pytest.mark.parametrize(
    ("name", "typed", "pulled"),
    [
        ("t.csv", 'id,prompt\n"a",One\nb,Two\n', 'id,prompt\n"a",One\nb,"2, too"\n'),
        (
            "t.yaml",
            "- { id: a, prompt: One }  # easy\n- id: b\n  prompt: Two\n",
            "- { id: a, prompt: One }  # easy\n- id: b\n  prompt: 2, too\n",
        ),
    ],
)
@pytest.mark.either_database
def test_plain_task_files_are_edited_in_place(run, server, tmp_path, name, typed, pulled):
    first = "    - {name: first, grader: {type: exact}}  # the outcome, by default\n"
    manifest = f"format: 1\nname: T\ntasks: {{file: {name}}}\nreward:\n  parts:\n{first}"
    run("push", write_files(tmp_path, {"environment.yaml": manifest, name: typed}))
    (reward := server.reward)["parts"].insert(0, {"name": "new", "grader": {"type": "number"}})
    server.save(tasks=[{"id": "b", "prompt": "2, too"}], reward=reward)
    run("pull", tmp_path)
    assert (tmp_path / name).read_text() == pulled
    assert first in (tmp_path / "environment.yaml").read_text()
    assert EnvironmentFolder.open(tmp_path).manifest.reward.outcome == "first"


def test_pushes_at_once_make_one_environment_and_lose_no_edit(run, server, tmp_path):
    def push_all():
        parser = flags.build()[0]
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(sync.push, [parser.parse_args(["push", str(f)]) for f in folders]))

    folders = [write_folder(tmp_path / name) for name in "123"]
    push_all()
    for folder in folders:
        edit(folder / "tasks.jsonl", f"What is {folder.name} plus", "Edited")
    push_all()
    assert ([task["prompt"] for task in server.tasks.values()], server.version) == (
        ["Edited 1?"] * 3,
        4,
    )


@pytest.mark.parametrize(
    ("source", "target", "merged"),
    [("abxc", "abcy", "abxcy"), ("cab", "abc", "cab"), ("abc", "cba", "cba"), ("ac", "bxc", "xc")],
)
def test_the_order_of_tasks_is_merged(source, target, merged):
    def items(ids):
        return {f"task {key}": key for key in ids}

    result = merge(digests_of(items("abc")), items(source), items(target), overwrite=False)
    assert ("".join(result.items.values()), result.conflicts) == (merged, [])


@pytest.mark.either_database
def test_connect_gives_the_tasks_and_the_records_that_load_gives(run, tmp_path):
    run("push", folder := write_folder(tmp_path / "sums"))
    remote = rewardlab.connect().environment("Sums")
    attempts = [{"task": 1 + n % 3, "completion": f"A: {n % 5}"} for n in range(600)]
    with rewardlab.load(folder) as local:
        assert (remote.tasks, remote.score(attempts)) == (local.tasks, local.score(attempts))
        batch = {"completions": ["A: 2", "A: 3"], "task": ["1", "1"]}
        assert remote.reward(**batch) == local.reward(**batch) == [1.1, 0]
    with pytest.raises(rewardlab.RewardlabError, match=r"no environment “Other”\. It has: “Sums”"):
        rewardlab.connect().environment("Other")
    with pytest.raises(rewardlab.Refused, match="401"):
        rewardlab.connect(token="wrong")


def test_contents_are_refused_if_they_are_stale_or_bad(run, server, api, tmp_path):
    run("push", write_folder(tmp_path / "sums"))
    path = f"{server.path}contents/"
    read = api("get", path).getvalue()

    def refusal(content, status, to=path):
        return api("post", to, status=status, file=SimpleUploadedFile("c.jsonl", content))["detail"]

    assert refusal(read + b'{"id": "4"}\n', 400) == "line 5: prompt: this is required"
    assert "already" in refusal(read, 409, "environments/contents/")
    api("patch", server.path, {"description": "It makes no version."})
    assert "has changed since" in refusal(read, 409)
    assert (len(server.tasks), server.version) == (3, 1)
