"""Model output as HTML. It is hostile text: nothing in it runs, and nothing is fetched for it."""

import json
import re
from contextlib import suppress
from html import escape
from typing import Any

import nh3
from django.utils.safestring import SafeString, mark_safe
from latex2mathml.converter import convert
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, heading
from markdown_it.rules_inline import StateInline
from mdit_py_plugins.amsmath import amsmath_plugin
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

MARKDOWN_CHARS = 30_000  # longer text is shown plain
FORMULA_CHARS = 2_000

_MATH_TAGS = {
    *("math", "mrow", "mi", "mn", "mo", "ms", "mtext", "mspace", "mfrac", "msqrt", "mroot"),
    *("msub", "msup", "msubsup", "munder", "mover", "munderover", "mstyle", "mpadded"),
    *("mtable", "mtr", "mtd", "menclose"),
}
_TEXT_TAGS = {
    *("p", "br", "hr", "em", "strong", "s", "a", "code", "pre", "span", "div", "blockquote"),
    *("ul", "ol", "li", "h1", "h2", "h3", "h4", "h5", "h6"),
    *("table", "thead", "tbody", "tr", "th", "td"),
}
_CLEANER = nh3.Cleaner(
    tags=_TEXT_TAGS | _MATH_TAGS,
    attributes={
        "a": {"href"},
        "ol": {"start"},
        "span": {"class"},
        "math": {"display"},
        "mi": {"mathvariant"},
        "mo": {"stretchy", "fence"},
        "mfrac": {"linethickness"},
        "mspace": {"width"},
        "mtd": {"columnalign"},
    },
    url_schemes={"http", "https"},
    url_relative="deny",
    link_rel="noopener noreferrer nofollow",
)


def to_html(text: str) -> SafeString:
    if re.match(r'\s*(\{|\[\s*[\[{"])', text):  # JSON, whole or broken, shows exactly as it is
        return code_block(text, "json")
    if len(text) > MARKDOWN_CHARS:
        return code_block(text, "")
    return mark_safe(_CLEANER.clean(_MARKDOWN.render(text)))


def code_block(text: str, language: str) -> SafeString:
    return mark_safe(f"<pre><code>{_coloured(text, language) or escape(text)}</code></pre>")


def pretty_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _coloured(text: str, language: str, _attributes: str = "") -> str:
    if len(text) > MARKDOWN_CHARS or language not in _LANGUAGES:
        return ""
    return highlight(text, get_lexer_by_name(language), HtmlFormatter(nowrap=True))


_LANGUAGES = {"json", "python", "py", "bash", "sh", "diff", "javascript", "js", "sql", "yaml"}


def _formula(latex: str, options: dict[str, Any]) -> str:
    """What would expand without end, or pass for a tag, is shown as it was written."""
    if len(latex) <= FORMULA_CHARS and not re.search(
        r"\\def|command|environment|<[a-z/]{2}", latex
    ):
        with suppress(Exception):  # the converter raises many kinds
            return convert(latex, display="block" if options.get("display_mode") else "inline")
    return f"<code>{escape(latex)}</code>"


def _bracket_math(state: StateInline, silent: bool) -> bool:
    """\\( ... \\) and \\[ ... \\], which most models write."""
    source, start = state.src, state.pos
    closing = {"\\(": "\\)", "\\[": "\\]"}.get(source[start : start + 2])
    end = (
        source.find(closing, start + 2, min(state.posMax, start + FORMULA_CHARS)) if closing else -1
    )
    if end < 0:
        return False
    if not silent:
        token = state.push("math_inline" if closing == "\\)" else "math_inline_double", "math", 0)
        token.content = source[start + 2 : end]
    state.pos = end + 2
    return True


def _heading(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Four hashes are how GSM8K and verl mark an answer, so they stay as they were written."""
    is_mark = state.src.startswith("####", state.bMarks[line] + state.tShift[line])
    return not is_mark and heading(state, line, end, silent)


def _literal_marks(state: StateInline, silent: bool) -> bool:
    """In 2*3*4 the stars are times signs, and a backslash is LaTeX. Neither may vanish."""
    if not (found := _LITERAL.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        state.pending += found[0]
    state.pos = found.end()
    return True


_LITERAL = re.compile(r"(?<=[\w)%])(?:\*(?=[\w($]|[-.]\d)|\*\*(?=[\d(]))|\\(?![*_`$])")

_MARKDOWN = MarkdownIt("js-default", {"breaks": True, "highlight": _coloured, "maxNesting": 20})
_MARKDOWN.disable(["image", "reference", "lheading", "code", "entity"])
_MARKDOWN.use(
    dollarmath_plugin,
    allow_labels=False,
    allow_space=False,
    allow_digits=False,
    double_inline=True,
    renderer=_formula,
)
_MARKDOWN.use(amsmath_plugin, renderer=lambda latex: _formula(latex, {"display_mode": True}))
_MARKDOWN.block.ruler.at("heading", _heading, {"alt": ["paragraph", "reference", "blockquote"]})
_MARKDOWN.inline.ruler.before("escape", "bracket_math", _bracket_math)
_MARKDOWN.inline.ruler.before("escape", "literal_marks", _literal_marks)
