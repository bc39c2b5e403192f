"""`bash` and `python`."""

import re
from dataclasses import replace
from shlex import quote

from environments.common import limits
from environments.sandboxes.shell import CommandResult
from environments.sandboxes.spec import SandboxSpec
from environments.tools.base import Tool, ToolContext, ToolOutput

_SIGNS = {
    "memory": re.compile(r"MemoryError|[Cc]annot allocate|out of memory|memory exhausted|Killed"),
    "disk": re.compile(r"No space left on device|File too large|File size limit"),
    "processes": re.compile(
        r"fork: (retry: )?Resource|[Cc]an(no|')t fork|can't start new thread|Errno 11\] Resource"
    ),
}
_SIGNALS = {128 + 9: "memory", 128 + 25: "disk"}


class BashTool(Tool):
    """Run a shell command. Each call starts a new shell in the working directory. Files stay, and
    so do processes that were started in the background.
    """

    name = "bash"

    command: str

    def use(self, context: ToolContext) -> ToolOutput:
        sandbox = context.workspace.sandbox
        return describe_result(
            sandbox.run(self.command, context.seconds), context.seconds, sandbox.spec
        )


class PythonTool(Tool):
    """Run Python code in the working directory. Each call starts anew: print what you need."""

    name = "python"

    code: str

    def use(self, context: ToolContext) -> ToolOutput:
        sandbox = context.workspace.sandbox
        script = quote(sandbox.put_scratch("code.py", self.code.encode()))
        result = sandbox.run(f"exec python3 - <{script}", context.seconds)
        return describe_result(result, context.seconds, sandbox.spec)


def describe_result(result: CommandResult, seconds: float, spec: SandboxSpec) -> ToolOutput:
    """The output, with the exit status or the limit that it met in words."""
    output = ToolOutput(result.output, False, result.status, "", result.left_out)
    output = replace(output, seconds=result.seconds)
    if result.stopped:
        printed = f"printed more than {limits.format_size(limits.OUTPUT_BYTES)}"
        cause = f"ran longer than {seconds:g} s" if result.stopped == "time" else printed
        ending = f"[Stopped: it {cause}, the limit. All processes were killed.]"
        return replace(output, error=True, ending=ending)
    if not result.status:
        return output
    signs = (name for name, sign in _SIGNS.items() if sign.search(result.output[-2000:]))
    met = next(signs, _SIGNALS.get(result.status, ""))
    hint = {
        "memory": f" It may have met the memory limit of {spec.memory_mb:,} MB.",
        "disk": f" It may have met the disk limit of {spec.disk_mb:,} MB.",
        "processes": f" It may have met the limit of {spec.processes:,} processes.",
    }.get(met, "")
    ending = f"[Exit status {result.status}.{hint}]"
    return replace(output, error=bool(met), ending=ending)
