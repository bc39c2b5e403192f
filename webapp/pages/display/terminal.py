"""A program's output as HTML, in the colours that a terminal would give it."""

import re
from html import escape

from django.utils.safestring import SafeString, mark_safe
from rich.ansi import AnsiDecoder
from rich.color import ColorSystem
from rich.style import Style

from environments.common.text import TERMINAL_CODE

# Black and white are left to the theme. No code can hide text, or move back over it.
_COLOURS = {1: "red", 2: "green", 3: "yellow", 4: "blue", 5: "magenta", 6: "cyan"}
_CODE_OR_TEXT = re.compile(f"({TERMINAL_CODE.pattern})")


def to_html(output: str) -> SafeString:
    decoder, pieces = AnsiDecoder(), []
    for place, piece in enumerate(_CODE_OR_TEXT.split(output)):
        if place % 2:
            decoder.decode_line(piece)
        elif piece:
            shown, classes = escape(piece.replace("\x1b", "␛")), _classes(decoder.style)
            pieces.append(f'<span class="{classes}">{shown}</span>' if classes else shown)
    return mark_safe("".join(pieces))


def _classes(style: Style) -> str:
    classes = ["strong"] if style.bold else []
    if style.color:
        number = style.color.downgrade(ColorSystem.STANDARD).number or 0
        if name := _COLOURS.get(number % 8):
            classes.append(f"terminal-{name}")
    return " ".join(classes)
