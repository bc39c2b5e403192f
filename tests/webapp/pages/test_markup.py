from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webapp.pages.display.markup import to_html
from webapp.pages.templatetags.numbers import figure, percent, signed


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture(autouse=True)
def _database():
    """These need none."""


@pytest.mark.parametrize(
    "text",
    [
        "She makes 9 * 2 = $<<9*2=18>>18 and 2*3*4, then 2**3**2.",
        "It costs $5 and then $10.",
        "<answer>42</answer> <script>alert(1)</script> &amp;",
        r"C:\temp\{x\} and snake_case_name",
        '{"a": "*b*",',
    ],
)
def test_no_character_of_plain_text_is_lost(text):
    assert Parsed(to_html(text)).text.strip() == text


def test_markdown_code_and_math_are_rendered():
    html = to_html(
        "**bold** $x^2$ \\(\\frac{1}{2}\\)\n\n```python\nimport os\n```\n"
        "\\begin{align*}\na &= 1\n\\end{align*}"
    )
    assert {"strong", "msup", "mfrac", "pre", "span", "mtable"} <= set(Parsed(html).tags)


HOSTILE = [
    "<img src=x onerror=a>",
    "![a](http://localhost/a.png)",
    "[a](javascript:a)",
    "<script>",
    "$",
    "```",
    "\n",
]
HOSTILE += [
    r"\href{javascript:a}{b}",
    r"\text{<b onclick=a>}",
    r"\(",
    r"\)",
    "[a](/sign-out/)",
    '"',
    "{",
    "}",
]


@given(st.lists(st.sampled_from(HOSTILE), max_size=8).map("".join))
def test_nothing_runs_or_loads(text):
    parsed = Parsed(to_html(text))
    assert not {"img", "script", "style", "iframe", "b"} & set(parsed.tags)
    for name, value in parsed.attributes:
        assert not name.startswith(("on", "src", "style", "hx-", "data-"))
        assert name != "href" or value.startswith("http")


def test_a_figure_never_rounds_to_a_perfect_or_an_empty_score():
    assert [figure(v) for v in (0.999, 0.001, 1.0, -0.0, -0.5, None)] == [
        "0.999",
        "0.001",
        "1.00",
        "0.00",
        "−0.50",
        "–",
    ]
    assert [percent(v) for v in (0.99999, 1.0, 0.00001)] == [">99.9%", "100.0%", "<0.1%"]
    assert [signed(v) for v in (0.5, 0.0, 1e-17)] == ["+0.50", "0.00", "0.00"]


def test_the_mark_of_an_answer_is_no_heading():
    assert to_html("## Steps\nSo:\n#### 18") == "<h2>Steps</h2>\n<p>So:<br>\n#### 18</p>\n"
