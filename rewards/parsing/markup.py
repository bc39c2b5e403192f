"""Taking off the Markdown and LaTeX dress that changes no value."""

import re
from fractions import Fraction

TEXT_COMMAND = r"\\(?:text\w*|math(?:rm|bf|it)|mbox)\s*\{([^{}]*)\}"
BOLD = r"(?<![\w)}])\*\*|\*\*(?![\w({-])"  # but not the power in 2**3

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x3000: 0x20}
_REPEATING = re.compile(  # the whole part, the digits that come once, and those that repeat
    r"(?<![\d.,])(\d{0,30})\.(\d{0,30}?)(?:\\(?:overline|bar) ?(?:\{(\d{1,30})\}|(\d))"
    r"|(\\dot ?\d|\(\d{1,30}\)$|\\dot\{\d\}(?:\d{0,30}\\dot\{\d\})?)"
    r"|((?:\d[\u0304\u0305\u0307]){1,30})"
    r"|(?:(\d)\7{2,30}|(\d{2,6})\8{1,10}) ?(?:\.\.\.|…|\\[lc]?dots))"
)
_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"[−–‑‐﹣－]": "-",
        r"(?<=\d)(?:\{,\}|,\\! ?)(?=\d{3})": ",",
        r"(?<=\d)\{,\}(?=\d\d?(?!\d))": ".",  # LaTeX's decimal comma
        r"(?<=\d)(?:\\[,; ]|[~\xa0\u202f\u2009 ])(?=\d{3}(?![\d/]))": ",",
        r"<sup>([^<>]*)</sup>": r"^{\1}",
        r"<sub>([^<>]*)</sub>": r"_{\1}",
        rf"{BOLD}|__|`|</?[a-z]+>": "",
        r"(?<!\w)_([^_\n]+)_(?!\w)": r"\1",
        r"\\([$%])": r"\1",
        r"\^ ?(?:\{ ?\\circ ?\}|\\circ)|\\(?:text)?degree\b|º": "°",
        r"(?<!\\)\\[ ,;:]|~": " ",
        r"\\!": "",
        r"[^\S\n]+": " ",
    }.items()
]


def to_half_width(text: str) -> str:
    """With ASCII in place of the wide letters, digits and marks of Chinese and Japanese text."""
    return text.translate(_FULL_WIDTH)


def strip_markup(text: str) -> str:
    """Digit groups come out with commas, and minus signs as hyphens."""
    text = to_half_width(text)
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return _REPEATING.sub(_as_fraction, text)


def _as_fraction(decimal: re.Match[str]) -> str:
    whole, once, *spellings = decimal.groups(default="")
    repeated = re.sub(r"\D", "", "".join(spellings))
    tail = Fraction(int(repeated), 10 ** len(repeated) - 1)
    value = (int(whole + once or "0") + tail) / 10 ** len(once)
    return f"\\frac{{{value.numerator}}}{{{value.denominator}}}"
