"""A sandbox as we use it: commands and files, over the one channel to its shell.

The shell's standard output carries our own data, and its standard error what commands print. Each
request ends with a fresh marker on both. What runs inside can forge or break this, since it has the
same user, so all that comes back is bounded and checked, and a broken shell is simply replaced.
"""

import re
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from shlex import quote
from typing import Literal

from environments.common import limits, machine
from environments.common.text import excerpt_end, make_storable
from environments.sandboxes.base import (
    OUT,
    PREFIX,
    SCRATCH,
    TOOLKIT,
    Channel,
    MachineBusy,
    SandboxDied,
    SandboxError,
)
from environments.sandboxes.inside.clock import STAT_FILES, ClockSample, FairClock, sample_of
from environments.sandboxes.spec import SandboxSpec
from environments.sandboxes.streams import ByteStream, MarkedOutput

PATIENCE_SECONDS = 120.0  # for our own commands
STATUS_BYTES = 3
KEPT_BYTES = 1 << 19  # of the start of a command's output, and as much of its end

_VARIABLES = {
    "TZ": "UTC",
    "TERM": "dumb",
    "PAGER": "cat",
    "XDG_CACHE_HOME": "/tmp/.cache",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "OMP_NUM_THREADS": "1",  # each thread counts as a process, and reserves memory
    "OPENBLAS_NUM_THREADS": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_NO_CACHE_DIR": "1",
}
_GREETING = """
shell=$(command -v bash || command -v sh); export SHELL=$shell
fresh=env; env --default-signal=INT true 2>/dev/null && fresh='env --default-signal=INT,QUIT'
for tool in find stat tar cat head mkdir rm chmod env; do command -v $tool >/dev/null || echo $tool
done
find /dev/null -printf 'gnu-find ' 2>/dev/null; tar --no-unquote --version >/dev/null 2>&1 &&
echo gnu-tar; ulimit -c 0; umask 022
"""
# It gives one line and starts no process, so it works at the limit of processes too.
_SAMPLE = (
    f"stats=$$; for file in {' '.join(STAT_FILES)}; do stat=; read -r stat <$file; "
    """stats="$stats|$file ${stat##*)}"; done 2>/dev/null; echo "$stats"\n"""
)

Stopped = Literal["", "time", "output"]


@dataclass(frozen=True)
class CommandResult:
    status: int | None  # None where it was stopped
    output: str = ""
    data: bytes = b""
    left_out: int = 0  # bytes from the middle of the output
    stopped: Stopped = ""
    seconds: float = 0  # by the fair clock


class UnreadableFile(Exception):
    """The file has gone, or may not be read."""


class _ShellRequest:
    """One script for the shell, and what has come back so far."""

    def __init__(self, script: str, most: int, in_background: bool, is_quiet: bool) -> None:
        mark = secrets.token_hex(12)
        opening, closing = f"<{mark}".encode(), f">{mark}".encode()
        begin, finish = f"printf '<{mark}'", f"printf '%03d>{mark}' $?"
        if not is_quiet:
            begin, finish = f"{begin}; {begin} >&2", f"{finish}; printf '>{mark}' >&2"
        if in_background:  # so that the shell stays free to look at it, and to kill it
            script = f"{{ trap : HUP INT TERM; {script}; {finish}; }} &"
            finish = f"[ $? = 0 ] || {{ {finish}; }}"
        # `command eval` keeps a shell from exiting when it cannot fork.
        line = f"{begin}; command eval {quote(script)}; {finish}\n"
        self.unsent = memoryview(line.encode(errors="surrogateescape"))
        self.trailer = STATUS_BYTES + len(closing)
        self.most = most + self.trailer
        self.out = MarkedOutput(opening, closing, self.most)
        self.err = MarkedOutput(opening, closing, KEPT_BYTES)
        self.err.is_closed = is_quiet

    @property
    def is_done(self) -> bool:
        return self.out.is_closed and self.err.is_closed

    @property
    def gave_too_much(self) -> bool:
        return self.err.left_out > limits.OUTPUT_BYTES or len(self.out.text) > self.most

    def result(self, stopped: Stopped = "") -> CommandResult:
        out, err = self.out, self.err
        if not stopped and not out.text[-STATUS_BYTES:].isdigit():
            raise SandboxDied
        text = "" if err.opening else make_storable(err.text.decode(errors="replace"))
        status = None if stopped else int(out.text[-STATUS_BYTES:])
        del out.text[-STATUS_BYTES:]
        return CommandResult(status, text, bytes(out.text), err.left_out, stopped)


class Sandbox:
    def __init__(self, channel: Channel, spec: SandboxSpec, variables: Mapping[str, str]) -> None:
        self.channel, self.spec = channel, spec
        self.workdir, self.scratch = self.place(spec.workdir), self.place(SCRATCH)
        self.variables = {**_VARIABLES, "PREFIX": self.place(PREFIX), **variables}
        self.image: list[str] = []  # under Docker, the name and id of the image that it began as
        self.cached_as: Sequence[str] = ()  # the entries of the set-up cache that it stands on
        self.opened, self.is_closed = time.monotonic(), False
        self.stops = 0  # how often all its processes were killed
        self._said = bytearray()

    def place(self, path: str) -> str:
        return self.channel.paths.get(path, path)

    def greet(self) -> None:
        exports = " ".join(f"{name}={quote(value)}" for name, value in self.variables.items())
        ours = f"{quote(self.place(PREFIX))}/bin:{quote(self.place(TOOLKIT))}/bin"
        script = f"export PATH={ours}:$PATH" if not self.spec.has_image else ":"
        script += f"; mkdir -p {quote(self.workdir)} {quote(self.scratch)}{_GREETING}"
        if not (self.spec.has_image or self.spec.writable_system or self.channel.paths):
            script += "export HOME=/tmp\n"
        script += f"variables={quote(exports)}"
        try:
            found = set(self._request(script, PATIENCE_SECONDS).data.decode().split())
        except SandboxDied as error:
            said = excerpt_end(self._said.decode(errors="replace")) or "its shell ended at once"
            raise SandboxError(f"The sandbox did not start: {make_storable(said)}") from error
        self.gnu_find, self.gnu_tar = "gnu-find" in found, "gnu-tar" in found
        if missing := found - {"gnu-find", "gnu-tar"}:
            raise SandboxError(f"The image lacks {', '.join(sorted(missing))}.")

    def run(self, command: str, seconds: float, **variables: str) -> CommandResult:
        """Under the limits. Past `seconds` of a `FairClock`, every process in it is killed.

        Raises `MachineBusy` if the machine would not give the command that time.
        """
        script = f"({self._limited(command, variables)}) </dev/null >&2"
        request = _ShellRequest(script, 8 * limits.MB, in_background=True, is_quiet=False)
        clock = FairClock(seconds, machine.count_cores())
        stopped = self._wait_fairly(request, clock)
        used = max(clock.used, seconds) if stopped == "time" else clock.stop()
        result = replace(request.result(stopped), data=b"", seconds=used)
        if stopped:
            self.stop_processes()
        if stopped == "time" and clock.was_starved and machine.is_overloaded():
            raise MachineBusy
        return result

    def _wait_fairly(self, request: _ShellRequest, clock: FairClock) -> Stopped:
        is_sampling = False
        while not request.is_done:
            if request.gave_too_much or clock.is_over:
                if request.unsent:
                    raise SandboxDied
                return "output" if request.gave_too_much else "time"
            if not (is_sampling or request.unsent) and clock.until_next_sample <= 0:
                request.unsent, is_sampling = memoryview(_SAMPLE.encode()), True
            self._pump(request, 1 if is_sampling or request.unsent else clock.until_next_sample)
            if is_sampling and not request.out.is_closed:
                end = request.out.text.find(b"\n")
                if end >= 0:
                    clock.add(_sample_in(request.out.take(end + 1)))
                    is_sampling = False
        return ""

    def sample(self) -> ClockSample:
        """For a `FairClock` that times what was spawned."""
        return _sample_in(self._request(_SAMPLE, PATIENCE_SECONDS, is_quiet=True).data)

    def spawn(self, command: str, log: str) -> None:
        self.do(f"({self._limited(command, {})}) </dev/null >{quote(log)} 2>&1 &\n:")

    def become(self, command: str) -> None:
        """Hand the channel to `command`, to `talk` with it. It must greet with one line."""
        self.talk(f"({self._limited(command, {})}); exit\n".encode(), PATIENCE_SECONDS)

    def _limited(self, command: str, variables: Mapping[str, str]) -> str:
        source = f"-c {quote(command)}"
        if len(source.encode()) > 100_000:  # the kernel's limit for one argument is near
            source = quote(self.put_scratch("command", command.encode()))
        variables = {
            "LANG": self.variables.get("LANG", "C.UTF-8"),
            **variables,
            **self.channel.variables,
        }  # or env loads it too
        more = "".join(f" {name}={quote(value)}" for name, value in variables.items())
        return (
            f"{self.channel.limits or ':'}; ulimit -f {self.spec.disk_mb * 2048}; "
            "{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null; "
            f'eval "export $variables"; cd {quote(self.workdir)}; exec $fresh{more} $shell {source}'
        )

    def do(
        self, script: str, stdin: bytes | ByteStream | None = None, most: int = limits.MB
    ) -> CommandResult:
        """One of our own commands, in the working directory. It may give `most` bytes of data."""
        script = f"cd {quote(self.workdir)} && {{ {script}\n}}"
        if isinstance(stdin, bytes):
            stdin = ByteStream(len(stdin), [stdin])
        if stdin is None:
            script = f"{{ {script}; }} </dev/null"
        else:  # what it leaves unread would be taken for commands
            script = f"head -c {stdin.size} | (echo; {script}; s=$?; cat >/dev/null; exit $s)"
        result = self._request(script, PATIENCE_SECONDS, stdin, most)
        if result.stopped:
            raise SandboxDied
        return result

    def fetch(self, script: str, most: int) -> CommandResult:
        """Like `do`, for data alone. Each step has two of these, and one stream is quicker."""
        script = f"{{ cd {quote(self.workdir)} && {script}; }} </dev/null 2>/dev/null"
        result = self._request(script, PATIENCE_SECONDS, most=most, is_quiet=True)
        if result.stopped:
            raise SandboxDied
        return result

    def stream(self, path: str, skipped: int, most: int) -> Iterator[bytes]:
        """Up to `most` bytes of a file, as they come. Raises `UnreadableFile` after the last."""
        read = f"tail -c +{skipped + 1} | head -c {most}" if skipped else f"head -c {most}"
        script = f"{{ cd {quote(self.workdir)} && {{ {read}; }} <{quote(path)}; }} 2>/dev/null"
        request = _ShellRequest(script, limits.MB, in_background=False, is_quiet=True)
        out, deadline = request.out, time.monotonic() + PATIENCE_SECONDS
        while not request.is_done:
            if out.taken > most or time.monotonic() > deadline:
                raise SandboxDied
            self._pump(request, 1)
            if not out.opening and len(out.text) > request.trailer:
                yield out.take(len(out.text) - request.trailer)
                deadline = time.monotonic() + PATIENCE_SECONDS
        result = request.result()
        yield result.data
        if result.status:
            raise UnreadableFile

    def put_scratch(self, name: str, content: bytes) -> str:
        path = f"{self.scratch}/{name}"
        if self.do(f"rm -rf {quote(path)}; cat >{quote(path)}", content).status:
            raise SandboxDied
        return path

    def read(self, path: str, most: int) -> bytes | None:
        """Up to `most` bytes and one more, so that the caller can tell. None if it is no file."""
        result = self.do(
            f"[ -f {quote(path)} ] && head -c {most + 1} <{quote(path)}", most=most + 1
        )
        return None if result.status else result.data

    def stop_processes(self) -> None:
        self.stops += 1
        if not self.channel.is_init:
            raise SandboxDied
        for attempt in range(
            50
        ):  # a dying process holds its place in the limit until it is collected
            script = (
                "[ $$ = 1 ] && kill -9 -1 2>/dev/null; wait; jobs >/dev/null; echo /proc/[0-9]*"
            )
            if self._request(script, PATIENCE_SECONDS).data.split() == [b"/proc/1"]:
                return
            self._request("(:)", PATIENCE_SECONDS)
            time.sleep(0.02 * (attempt + 1))
        raise SandboxDied

    def talk(self, line: bytes, seconds: float, most: int = 4 * limits.STATE_BYTES) -> bytes:
        """Send a line to what the shell has `become`, and wait for one back."""
        data, reply, deadline = memoryview(line), bytearray(), time.monotonic() + seconds
        while not reply.endswith(b"\n"):
            left = deadline - time.monotonic()
            if left < 0 or len(reply) > most:
                raise SandboxDied
            sent, chunks = self.channel.pump(data, left)
            data = data[sent:]
            for stream, chunk in chunks:
                if stream == OUT:
                    reply += chunk
        return bytes(reply)

    def _request(
        self,
        script: str,
        seconds: float,
        stdin: ByteStream | None = None,
        most: int = limits.MB,
        is_quiet: bool = False,
    ) -> CommandResult:
        """It is stopped after `seconds` in which no piece of `stdin` went in."""
        request = _ShellRequest(script, most, in_background=False, is_quiet=is_quiet)
        pieces = filter(None, stdin.pieces if stdin else ())
        piece = next(pieces, b"")
        deadline = time.monotonic() + seconds
        stopped: Stopped = ""
        while not (request.is_done or stopped):
            # After the first line break it is `head` that reads, and not the shell.
            is_reading = not request.out.opening and request.out.text[:1] == b"\n"
            if piece and is_reading and not request.unsent:
                request.unsent, piece = memoryview(piece), next(pieces, b"")
                deadline = time.monotonic() + seconds
            self._pump(request, deadline - time.monotonic())
            if request.gave_too_much:
                stopped = "output"
            elif not request.is_done and time.monotonic() >= deadline:
                stopped = "time"
        if request.unsent or piece:
            raise SandboxDied
        return request.result(stopped)

    def _pump(self, request: _ShellRequest, seconds: float) -> None:
        sent, chunks = self.channel.pump(request.unsent, seconds)
        request.unsent = request.unsent[sent:]
        for stream, chunk in chunks:
            (request.out if stream == OUT else request.err).add(chunk)
            if stream != OUT and len(self._said) < 2000:
                self._said += chunk[:2000]

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            with suppress(OSError):
                self.channel.close()


def _sample_in(line: bytes) -> ClockSample:
    shell, *entries = line.decode(errors="replace").strip().split("|")
    stats = [(path, stat.strip()) for path, _, stat in (entry.partition(" ") for entry in entries)]
    return sample_of(int(shell) if re.fullmatch("[0-9]{1,9}", shell) else 1, stats)
