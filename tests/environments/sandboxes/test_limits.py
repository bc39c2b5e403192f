"""Bounded attempts to pass each limit. Each ends in a clear result, and the episode goes on."""

import socket

import pytest

from tests.agents import bash, call, outputs, play


def attempt(system, command, **options):
    played = system.play("echo kept >before", command, "cat before", **options)
    result = played.steps[1].results[0]
    assert played.steps[2].results[0].content == "kept\n"
    assert result.error, result.content
    return result.content, played


def test_time(system):
    command = "echo begun; setsid sleep 300 & trap '' TERM; sleep 300"
    listing = "cat /proc/[0-9]*/comm | grep -c sleep"
    found = system.run(command, listing, command_seconds=2)
    assert found[0].startswith("begun\n[Stopped: it ran longer than 2 s")
    assert found[1].startswith("0\n")


def test_processes(system):
    command = "sh -c 'i=0; while [ $i -lt 200 ]; do sleep 8 & i=$((i + 1)); done; echo all started'"
    said, _ = attempt(system, command, sandbox={"processes": 32}, command_seconds=10)
    assert "all started" not in said
    assert "limit" in said


def test_memory(system):
    command = "head -c 400000000 /dev/zero | tail -n 1 >/dev/null"
    if system.name == "busybox":
        command = "dd if=/dev/zero of=/dev/null bs=400M count=1"
    said, _ = attempt(system, command, sandbox={"memory_mb": 128, "disk_mb": 8})
    assert "memory limit of 128 MB" in said


def test_memory_counts_what_is_used_by_all_processes_together(runtime):
    reserve = "import mmap; mmap.mmap(-1, 10**11, mmap.MAP_PRIVATE, 0); print('reserved')"
    share = "import os, time; a = b'x' * 80_000_000; os.fork(); os.fork(); time.sleep(1)"
    hold = "python3 -c \"import time; a = b'x' * 80_000_000; time.sleep(30)\""
    steps = [call("python", code=reserve), call("python", code=share)]
    steps.append(bash(f"{hold} & {hold} & wait -n"))
    found = outputs(play(runtime, steps, sandbox={"memory_mb": 128}))
    assert found[:2] == ["reserved\n", "[No output.]"]
    assert "memory limit of 128 MB" in found[2]


@pytest.mark.parametrize("place", [".", "/tmp", "/dev/shm"])
def test_disk(system, place):
    command = f"for n in $(seq 40); do dd if=/dev/zero of={place}/$n bs=1M count=3 || exit; done"
    said, _ = attempt(system, command, sandbox={"disk_mb": 8})
    assert "disk limit" in said


def test_files_with_holes_count_at_their_full_size(system):
    command = "for n in $(seq 20); do truncate -s 3M $n; done"
    said, played = attempt(system, command, sandbox={"disk_mb": 8})
    assert "passed its limit of 8 MB" in said
    assert list(system.files(played.steps[-1])) == ["before"]


def test_files_with_holes_cannot_add_up_over_steps(system):
    played = system.play(*(f"truncate -s 3M {n}" for n in range(4)), sandbox={"disk_mb": 8})
    assert [step.results[0].error for step in played.steps] == [False, False, True, True]


@pytest.mark.parametrize(
    "command",
    ["truncate -s 8000K a; for n in $(seq 100); do echo >$n; done", f"mkdir -p {'d/' * 70}"],
)
def test_a_workspace_that_could_not_be_restored_is_undone(system, command):
    assert "The call was undone" in attempt(system, command, sandbox={"disk_mb": 8})[0]


def test_output(system):
    [cut] = system.run("seq 200000", output_chars=300)
    assert cut.startswith("1\n2\n")
    assert cut.endswith("199999\n200000\n")
    assert "output cut" in cut
    assert len(cut) < 400
    said, _ = attempt(system, "head -c 300000000 /dev/zero")
    assert "printed more than 256 MB" in said


def test_a_link_out_of_the_workspace_brings_no_host_file(system, tmp_path):
    (secret := tmp_path / "secret").write_text("of the host")
    played = system.play(
        f"ln -s {secret} file; ln -s {tmp_path} folder",
        call("read_file", path="file"),
        call("write_file", path="folder/secret", content="overwritten"),
        "cat file folder/secret",
    )
    for step in played.steps[1:3]:
        assert "is a link that leads out of the workspace" in step.results[0].content
    assert "of the host" not in played.steps[3].results[0].content
    assert system.files(played.steps[-1]) == {"file": bytes(secret), "folder": bytes(tmp_path)}
    assert secret.read_text() == "of the host"


def test_commands_see_no_data_folder_no_key_and_have_no_capability(system, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-worker")
    found = system.run(
        f"ls {system.runtime.folder} {__file__}",
        "env; cat /proc/[0-9]*/environ",
        "grep CapEff /proc/self/status",
        "touch /usr/x || touch /bin/x || touch /x || echo refused",
    )
    assert found[0].count("No such file") == 2
    assert "sk-of-the-worker" not in found[1]
    assert int(found[2].split()[1], 16) == 0
    assert found[3].endswith("refused\n")


def test_a_loopback_server_is_out_of_reach_unless_the_harness_asks(system):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        command = f"echo >/dev/tcp/127.0.0.1/{port}"
        if system.name == "busybox":
            command = f"nc 127.0.0.1 {port} -e true"
        closed, opened = (system.play(command, sandbox={"network": on}) for on in (False, True))
    assert closed.steps[0].results[0].status != 0
    assert opened.steps[0].results[0].status == 0
