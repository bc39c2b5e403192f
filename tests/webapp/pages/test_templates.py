"""Rules for the templates' source that djLint does not enforce."""

import re

from tests.samples import ROOT

TEMPLATES = {
    str(path.relative_to(ROOT)): path.read_text() for path in ROOT.glob("templates/**/*.html")
}


def test_no_line_is_over_160_characters():
    assert len(TEMPLATES) > 100
    too_long = [
        f"{name}:{number}"
        for name, source in TEMPLATES.items()
        for number, line in enumerate(source.splitlines(), 1)
        if len(line) > 160
    ]
    assert too_long == []


def test_text_that_keeps_its_white_space_is_not_indented():
    """djLint wraps a long element, and does not know that the class `verbatim` would show that."""
    wrapped = re.compile(r'class="[^"]*\bverbatim\b[^>]*>\s')
    assert [name for name, source in TEMPLATES.items() if wrapped.search(source)] == []
