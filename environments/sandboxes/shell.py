"""A sandbox as we use it: commands and files, over the one channel to its shell.

The shell's standard output carries our own data, and its standard error what commands print. Each
request ends with a fresh marker on both. What runs inside can forge or break this, since it has the
same user, so all that comes back is bounded and checked, and a broken shell is simply replaced.
"""

import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from shlex import quote
from typing import Literal

from environments import limits
from environments.sandboxes.base import OUT, PREFIX, SCRATCH, TOOLKIT, Channel, Died, SandboxError
from environments.sandboxes.spec import SandboxSpec
from environments.text import ending, storable

PATIENCE_SECONDS = 120.0  # for our own commands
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


@dataclass(frozen=True)
class Result:
    status: int | None  # None where it was stopped
    output: str = ""
    data: bytes = b""
    left_out: int = 0  # bytes from the middle of the output
    stopped: Literal["", "time", "output"] = ""


class _Output:
    """What lies between two markers in a stream. Of much, the start and the end are kept."""

    def __init__(self, opening: bytes, closing: bytes, kept: int) -> None:
        self.opening, self.closing, self.kept = opening, closing, kept
        self.text = bytearray()
        self.left_out = 0
        self.is_closed = False

    def add(self, chunk: bytes) -> None:
        if self.is_closed:
            return
        searched = max(0, len(self.text) - len(self.closing))
        self.text += chunk
        if self.opening:
            found = self.text.find(self.opening)
            del self.text[: found + len(self.opening) if found >= 0 else -len(self.opening)]
            self.opening, searched = self.opening if found < 0 else b"", 0
        if not self.opening and (end := self.text.find(self.closing, searched)) >= 0:
            del self.text[end:]
            self.is_closed = True
        if (excess := len(self.text) - 2 * self.kept) > 0:
            del self.text[self.kept : self.kept + excess]
            self.left_out += excess


class Sandbox:
    def __init__(self, channel: Channel, spec: SandboxSpec, variables: Mapping[str, str]) -> None:
        self.channel, self.spec = channel, spec
        self.workdir, self.scratch = self.place(spec.workdir), self.place(SCRATCH)
        self.variables = {**_VARIABLES, "PREFIX": self.place(PREFIX), **variables}
        self.is_closed = False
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
        except Died as error:
            said = ending(self._said.decode(errors="replace")) or "its shell ended at once"
            raise SandboxError(f"The sandbox did not start: {storable(said)}") from error
        self.gnu_find, self.gnu_tar = "gnu-find" in found, "gnu-tar" in found
        if missing := found - {"gnu-find", "gnu-tar"}:
            raise SandboxError(f"The image lacks {', '.join(sorted(missing))}.")

    def run(self, command: str, seconds: float, **variables: str) -> Result:
        """Under the limits. Past `seconds`, every process in the sandbox is killed."""
        script = f"({self._limited(command, variables)}) </dev/null >&2"
        result = self._request(script, seconds, in_background=True)
        if result.stopped:
            self.stop_processes()
        return result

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
        }  # or env loads it too
        more = "".join(f" {name}={quote(value)}" for name, value in variables.items())
        return (
            f"{self.channel.limits or ':'}; ulimit -f {self.spec.disk_mb * 2048}; "
            "{ echo 1000 >/proc/self/oom_score_adj; } 2>/dev/null; "
            f'eval "export $variables"; cd {quote(self.workdir)}; exec $fresh{more} $shell {source}'
        )

    def do(self, script: str, stdin: bytes | None = None, most: int = limits.MB) -> Result:
        """One of our own commands, in the working directory. It may give `most` bytes of data."""
        script = f"cd {quote(self.workdir)} && {{ {script}\n}}"
        if stdin is None:
            script = f"{{ {script}; }} </dev/null"
        else:  # what it leaves unread would be taken for commands
            script = f"head -c {len(stdin)} | (echo; {script}; s=$?; cat >/dev/null; exit $s)"
        result = self._request(script, PATIENCE_SECONDS, stdin or b"", most)
        if result.stopped:
            raise Died
        return result

    def fetch(self, script: str, most: int) -> Result:
        """Like `do`, for data alone. Each step has two of these, and one stream is quicker."""
        script = f"{{ cd {quote(self.workdir)} && {script}; }} </dev/null 2>/dev/null"
        result = self._request(script, PATIENCE_SECONDS, most=most, is_quiet=True)
        if result.stopped:
            raise Died
        return result

    def put_scratch(self, name: str, content: bytes) -> str:
        path = f"{self.scratch}/{name}"
        if self.do(f"rm -rf {quote(path)}; cat >{quote(path)}", content).status:
            raise Died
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
            raise Died
        for _ in range(50):  # a dying process holds its place in the limit until it is collected
            script = (
                "[ $$ = 1 ] && kill -9 -1 2>/dev/null; wait; jobs >/dev/null; echo /proc/[0-9]*"
            )
            if self._request(script, 10).data.split() == [b"/proc/1"]:
                return
            self._request("(:)", 10)
            time.sleep(0.02)
        raise Died

    def talk(self, line: bytes, seconds: float, most: int = 4 * limits.STATE_BYTES) -> bytes:
        """Send a line to what the shell has `become`, and wait for one back."""
        data, reply, deadline = memoryview(line), bytearray(), time.monotonic() + seconds
        while not reply.endswith(b"\n"):
            if (left := deadline - time.monotonic()) < 0 or len(reply) > most:
                raise Died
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
        stdin: bytes = b"",
        most: int = limits.MB,
        in_background: bool = False,
        is_quiet: bool = False,
    ) -> Result:
        mark = secrets.token_hex(12)
        opening, closing = f"<{mark}".encode(), f">{mark}".encode()
        begin, finish = f"printf '<{mark}'", f"printf '%03d>{mark}' $?"
        if not is_quiet:
            begin, finish = f"{begin}; {begin} >&2", f"{finish}; printf '>{mark}' >&2"
        if in_background:  # so that the shell stays free to kill it
            script = f"{{ trap : HUP INT TERM; {script}; {finish}; }} &"
            finish = f"[ $? = 0 ] || {{ {finish}; }}"
        # `command eval` keeps a shell from exiting when it cannot fork.
        line = f"{begin}; command eval {quote(script)}; {finish}\n"
        out, err = _Output(opening, closing, most + 3), _Output(opening, closing, KEPT_BYTES)
        err.is_closed = is_quiet
        data = memoryview(line.encode(errors="surrogateescape"))
        deadline = time.monotonic() + seconds
        stopped: Literal["", "time", "output"] = ""
        while not (out.is_closed and err.is_closed):
            if stdin and not out.opening and out.text == b"\n":  # now `head` reads, not the shell
                data, stdin = memoryview(stdin), b""
            if err.left_out > limits.OUTPUT_BYTES or len(out.text) > most + 3 + len(closing):
                stopped = "output"
            elif (left := deadline - time.monotonic()) <= 0:
                stopped = "time"
            if stopped:
                break
            sent, chunks = self.channel.pump(data, left)
            data = data[sent:]
            for stream, chunk in chunks:
                (out if stream == OUT else err).add(chunk)
                if stream != OUT and len(self._said) < 2000:
                    self._said += chunk[:2000]
        if data or stdin or not (stopped or out.text[-3:].isdigit()):
            raise Died
        text = "" if err.opening else storable(err.text.decode(errors="replace"))
        status = None if stopped else int(out.text[-3:])
        del out.text[-3:]
        return Result(status, text, bytes(out.text), err.left_out, stopped)

    def close(self) -> None:
        if not self.is_closed:
            self.is_closed = True
            with suppress(OSError):
                self.channel.close()
