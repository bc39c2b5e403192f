"""The code in a reply, and in the arguments of a tool call."""

import re
from collections.abc import Iterator, Mapping

_OLD_OR_NO_CODE = re.compile(r"^(?:old|search|find|original)|path$|^(?:file|description|pattern)$")
_PATCH = re.compile(r"(?m)^(?:@@|\*\*\* (?:Add|Update) File)")
_FENCE = re.compile(r"```[\w+#-]*")


def may_be_code(text: str) -> bool:
    """A quick test, which spares most replies all the rest."""
    return "return" in text or "print(" in text or "console.log(" in text or "stdout" in text


def in_reply(reply: str) -> str:
    """Its code blocks, or all of it if it has none."""
    return "\n".join(_FENCE.split(reply)[1::2]) or reply


def in_arguments(arguments: Mapping[str, str]) -> Iterator[str]:
    """What an edit or a patch takes away is left out."""
    for name, text in arguments.items():
        if _OLD_OR_NO_CODE.search(name.lower()):
            continue
        if _PATCH.search(text):
            text = "\n".join(line[1:] for line in text.split("\n") if line.startswith("+"))
        elif re.match(r"\s*(?:printf|echo -e|sed)\b", text):
            text = text.replace("\\n", "\n")
        yield text.replace("'\"'\"'", "'").replace("'\\''", "'")  # as a shell quotes a quote
