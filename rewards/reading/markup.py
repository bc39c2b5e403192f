"""Taking off the Markdown and LaTeX dress that changes no value."""

import re

TEXT_COMMAND = r"\\(?:text\w*|math(?:rm|bf|it)|mbox)\s*\{([^{}]*)\}"
BOLD = r"(?<![\w)}])\*\*|\*\*(?![\w({-])"  # but not the power in 2**3

_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"[−–‑‐﹣－]": "-",
        r"(?<=\d)(?:\{,\}|,\\! ?)(?=\d{3})": ",",
        r"(?<=\d)(?:\\[,; ]|[~\xa0\u202f\u2009 ])(?=\d{3}(?![\d/]))": ",",
        rf"{BOLD}|__|`|</?[a-z]+>": "",
        r"(?<!\w)_([^_\n]+)_(?!\w)": r"\1",
        r"\\([$%])": r"\1",
        r"\^\{?\\circ\}?": "°",
        r"(?<!\\)\\[ ,;:]|~": " ",
        r"\\!": "",
        r"[^\S\n]+": " ",
    }.items()
]


def undressed(text: str) -> str:
    """Digit groups come out with commas, and minus signs as hyphens."""
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    return text
