"""What every back end must do."""

import hashlib
import random
import shlex

from environments.sandboxes.runtime import SandboxSession
from environments.sandboxes.spec import SandboxSpec
from environments.sandboxes.task_setup import TaskSetup
from tests.agents import call, task_with

ODD_NAMES = ["a b", "-rf", "é\u4e2d", "new\nline", "it's", "back\\slash", "$(id)", "a|b", "*"]


def test_output_status_and_files_that_stay(system):
    played = system.play("echo out; echo err >&2; echo 7 >n", "cat n; exit 3", "cat", "pwd")
    results = [step.results[0] for step in played.steps]
    assert [(r.content, r.status, r.error) for r in results] == [
        ("out\nerr\n", 0, False),
        ("7\n[Exit status 3.]", 3, False),
        ("[No output.]", 0, False),
        ("/workspace\n", 0, False),
    ]


def test_a_broken_command_or_odd_output_costs_only_that_call(system):
    found = system.run("echo 'unclosed", r"printf 'a\000\377'", "kill -9 $$", "kill 0", "echo fine")
    assert "Exit status" in found[0]
    assert found[1] == "a␀\ufffd"
    assert found[-1] == "fine\n"


def test_a_snapshot_holds_content_modes_links_and_deletions(system):
    task = task_with(files={"keep": "1", "gone/deep": "2", "moved": "3", "same": "aa"})
    change = (
        "rm -r gone; mv moved there; chmod 755 keep; ln -s keep link; mkdir empty; ln keep hard"
    )
    played = system.play(change, "printf bb >same", "printf cc >same", "true", task=task)
    first, second, third, last = played.steps
    tree = system.runtime.store.tree(first.after)
    assert system.files(first) == {
        "keep": b"1",
        "hard": b"1",
        "link": b"keep",
        "there": b"3",
        "same": b"aa",
    }
    assert (tree["keep"].mode & 0o777, tree["link"].is_link, tree["empty"].is_folder) == (
        *(0o755, True, True),
    )
    assert [system.files(step)["same"] for step in (second, third)] == [b"bb", b"cc"]
    assert last.before == last.after == third.after


def test_any_name_and_any_bytes_go_in_and_come_back(system):
    files = {**{name: name for name in ODD_NAMES}, "binary": {"base64": "AP8A"}}
    played = system.play("mkdir copy; cp -- ./* copy/ 2>/dev/null", task=task_with(files=files))
    expected = {**{name: name.encode() for name in ODD_NAMES}, "binary": b"\0\xff\0"}
    assert system.files(played.steps[0]) == expected | {f"copy/{n}": c for n, c in expected.items()}


def test_what_was_made_unreadable_is_still_in_the_snapshot(system):
    played = system.play("mkdir d; echo x >d/f; chmod 0 d/f d; mkfifo pipe", "echo on")
    assert system.files(played.steps[0]) == {"d/f": b"x\n"}


def test_a_large_file_comes_back_whole_and_costs_only_its_growth(system):
    def stored():
        return {path for path in system.runtime.store.folder.rglob("*") if path.is_file()}

    played = system.play(
        "head -c 3000000 /dev/urandom >log; chmod 0 log", "chmod 644 log; md5sum log"
    )
    before = stored()
    with SandboxSession(system.runtime) as session:
        start = TaskSetup(session, SandboxSpec(**system.sandbox), task_with())
        workspace = start.open(system.runtime.store.tree(played.steps[-1].after))
        said = workspace.sandbox.run("md5sum log; echo end >>log", 30).output
        grown = system.runtime.store.get(workspace.capture()["log"].digest)
    assert said == played.steps[1].results[0].content
    assert grown == system.files(played.steps[0])["log"] + b"end\n"
    assert sum(path.stat().st_size for path in stored() - before) < 600_000


def test_a_large_file_is_right_whether_it_grew_changed_or_shrank(system):
    edits = ["seq 400000 >log", "seq 100000 >>log", "echo x | dd of=log bs=1 seek=9 conv=notrunc"]
    edits += ["truncate -s 1536K log", "truncate -s 1100K log"]
    played = system.play(*(f"{{ {edit}; }} 2>/dev/null; sha256sum <log" for edit in edits))
    for step in played.steps:
        digest = system.runtime.store.tree(step.after)["log"].digest
        stored = hashlib.sha256(system.files(step)["log"]).hexdigest()[:40]
        assert digest == stored == step.results[0].content[:40]


def test_after_any_commands_a_fresh_sandbox_from_the_snapshot_is_the_same(system):
    draw = random.Random(7)
    verbs = ["echo {n} >{a}", "mkdir -p {a}", "rm -rf {a}", "mv {a} {b}", "ln -s {b} {a}"]
    verbs += ["chmod 750 {a}", "cp -R {a} {b}", "echo {n} >>{a}"]
    paths = ["a", "b", "c", "a/a", "a/b", "b/c", shlex.quote("x y")]

    def command(n):
        return draw.choice(verbs).format(n=n, a=draw.choice(paths), b=draw.choice(paths))

    show = "find . -mindepth 1 -exec stat -c '%n %f' {} + | sort"
    show += "; find . -type f -exec cksum {} + | sort"
    commands = [f"{{ {command(n)}; {command(n)}; }} 2>/dev/null; {show}" for n in range(40)]
    played = system.play(*commands)
    with SandboxSession(system.runtime) as session:
        workspace = TaskSetup(session, SandboxSpec(**system.sandbox), task_with()).open({})
        for step in draw.sample(played.steps, 15):
            workspace.restore(system.runtime.store.tree(step.after))
            assert (workspace.sandbox.run(show, 30).output or "[No output.]") == (
                step.results[0].content
            )
            assert workspace.capture() == {}


def test_the_file_tools(system):
    played = system.play(
        call("write_file", path="new/it's.txt", content="one\ntwo\ntwo\n"),
        call("edit_file", path="new/it's.txt", old="two", new="2"),
        call("edit_file", path="new/it's.txt", old="one", new="$(1)"),
        call("read_file", path="/workspace/new/it's.txt", last_line=2),
        call("read_file", path="missing"),
        call("write_file", path="new", content=""),
        call("write_file", path="empty", content=""),
        call("write_file", path="big", content="x" * 3_000_000),
        call("submit", answer="Done."),
        "echo never",
    )
    results = [step.results[0] for step in played.steps]
    assert [n for n, result in enumerate(results) if result.error] == [1, 4, 5]
    assert "2 times" in results[1].content
    assert results[3].content == "$(1)\ntwo"
    assert {path: len(c) for path, c in system.files(played.steps[-1]).items()} == {
        "new/it's.txt": 13,
        "empty": 0,
        "big": 3_000_000,
    }
    assert (len(played.steps), played.reply) == (9, "Done.")


def test_a_change_to_a_read_only_path_is_undone(system):
    task = task_with(files={"tests/t": "kept", "code": "old"})
    found = system.run(
        "rm -r tests; echo new >code",
        call("write_file", path="tests/more", content="x"),
        "cat tests/* code",
        task=task,
        sandbox={"read_only": ["tests/"]},
    )
    assert "Read-only, so the change was undone" in found[0]
    assert found[1:] == ["Error: “tests/more” is read-only", "keptnew\n"]


def test_a_service_starts_at_each_reset_and_again_after_a_timeout(system):
    service = {
        "service": "echo up >>/tmp/starts; sleep 600",
        "service_ready": "test -s /tmp/starts",
    }
    steps = ("cat /tmp/starts", "rm /tmp/starts; sleep 30", "cat /tmp/starts")
    for _ in range(2):
        found = system.run(*steps, sandbox=service, command_seconds=2)
        assert (found[0], found[2]) == ("up\n", "up\n")


def test_a_background_process_lives_on_and_does_not_hold_the_call(system):
    found = system.run("sleep 600 & echo $! >pid", "kill -0 $(cat pid) && echo alive")
    assert found[1] == "alive\n"


def test_set_up_runs_once_for_each_task_and_seed(system):
    setup = {"setup": "echo $SEED >seed; cat given /proc/sys/kernel/random/uuid >made"}

    def start(seed):
        task = task_with(files={"given": "x"})
        return system.run("cat seed made; rm made", task=task, sandbox=setup, seed=seed)[0]

    first, other, again = start(1), start(2), start(1)
    assert first == again
    assert (first[:3], other[:3]) == ("1\nx", "2\nx")
    assert first[3:] != other[3:]


def test_a_task_names_its_working_directory_and_variables(system):
    task = task_with(sandbox={"workdir": "/srv/app", "variables": {"MODE": "a 'b' $c"}})
    assert system.run('pwd; echo "$MODE"', task=task) == ["/srv/app\na 'b' $c\n"]
