"""For tests that look for a sentence or a fragment in a page's HTML."""

import re


def unwrapped(html):
    """The HTML without the line breaks and indentation of its templates."""
    html = re.sub(r"(<\w[^<>]*>)\s*\n\s*", r"\1", html)  # after an opening tag
    html = re.sub(r"\s*\n\s*(?=</)", "", html)  # before a closing one
    return re.sub(r"\s*\n\s*", " ", html)
