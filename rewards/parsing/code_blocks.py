"""Which part of a reply is the code for a file."""

import re
from fnmatch import fnmatchcase
from functools import cache
from pathlib import PurePosixPath
from textwrap import dedent
from typing import NamedTuple

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, fence
from pygments.lexers import get_all_lexers

_OPENING = re.compile(r"[^`]*?(```+[\w+#-]*[ \t]*)")  # also at the end of a line of text
_CLOSING_AFTER_CODE = re.compile(r"(?m)^([^`#\n]*[^`#\s])```[ \t]*$")
_DEFINITION = re.compile(r"(?m)^(?:async def|def|class|function|func|fn) (\w+)")


def _fence_or_skip(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """A fence may be indented, or follow text. One that is indented further is part of the code."""
    indent = state.sCount[line]
    if opening := _OPENING.fullmatch(
        state.src, state.bMarks[line] + state.tShift[line], state.eMarks[line]
    ):
        indent += min(4, opening.start(1) - opening.start())
        state.tShift[line] += opening.start(1) - opening.start()
    state.is_code_block = lambda line: state.sCount[line] >= indent + 4  # type: ignore[method-assign]
    if not fence(state, line, end, silent):
        state.line = line + 1
    del state.is_code_block
    return True


# Models indent carelessly, so no list, paragraph or HTML tag may take a fence for its own text.
_MARKDOWN = MarkdownIt("zero").enable(["blockquote"])
_MARKDOWN.block.ruler.at("paragraph", _fence_or_skip)


class CodeBlock(NamedTuple):
    language: str
    code: str


def code_for(path: str, reply: str, function: str = "") -> str:
    """The last code block that can be meant for `path`, or the whole reply if it has none.

    Blocks in other languages and examples of use come second. So do those that do not define
    `function`, if one is named.
    """
    blocks = _blocks(reply)
    if not blocks:
        return reply
    name = PurePosixPath(path).name
    blocks = [b for b in blocks if not _is_other_language(b.language, name)] or blocks
    if function:
        blocks = [b for b in blocks if _defines(b.code, function)] or blocks
    blocks = [b for b in blocks if _is_surely_code(b)] or blocks
    defined = {found for block in blocks for found in _DEFINITION.findall(block.code)}
    blocks = [b for b in blocks if not _is_example(b.code, defined)] or blocks
    return blocks[-1].code


def _blocks(reply: str) -> list[CodeBlock]:
    lines, blocks = re.split(r"\r\n?|\n", reply), []
    for token in _MARKDOWN.parse(reply):
        if token.type == "fence" and token.map and token.content.strip():
            code, first = token.content, token.map[0] + 1
            if not token.level:  # the parser takes the fence's indent off lines that lack it too
                count = len(code.removesuffix("\n").split("\n"))
                code = "".join(f"{line}\n" for line in lines[first : first + count])
            closing = _CLOSING_AFTER_CODE.search(code) if token.markup == "```" else None
            if closing:
                code = f"{code[: closing.end(1)]}\n"
            is_indented = code.lstrip("\n")[0] in " \t"
            language = re.split(r"[^\w+#-]", token.info.strip().lower())[0]
            blocks.append(CodeBlock(language, dedent(code) if is_indented else code))
    return blocks


@cache
def _file_patterns() -> dict[str, tuple[str, ...]]:
    """For each name of a language, the names that its files have."""
    lexers = get_all_lexers(plugins=False)
    return {alias: files for _, aliases, files, _ in lexers for alias in aliases}


def _is_other_language(language: str, file_name: str) -> bool:
    patterns = _file_patterns().get(language)
    return patterns is not None and not any(fnmatchcase(file_name, each) for each in patterns)


def _is_surely_code(block: CodeBlock) -> bool:
    """One without a language may hold what the code prints."""
    return block.language in _file_patterns() or bool(_DEFINITION.search(block.code))


def _defines(code: str, function: str) -> bool:
    name = re.escape(function)
    return bool(re.search(rf"(?m)^[ \t]*+(?:(?:async )?def {name}\b|{name} *=[^=])", code))


def _is_example(code: str, defined: set[str]) -> bool:
    """It only calls what another block defines."""
    if code.lstrip().startswith(">>>"):
        return True
    own = set(_DEFINITION.findall(code))
    if any(not name.lower().startswith(("test", "main")) for name in own):
        return False
    reads_input = re.search(r"\binput\(|\bstdin\b", code)
    return not reads_input and bool((defined - own) & set(re.findall(r"\b(\w++)\(", code)))
