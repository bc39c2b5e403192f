"""What a step changed can be read to its end, and what a terminal would show is shown."""

import re
from html import unescape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from environments.common.text import without_terminal_codes
from tests.agents import bash, task_with
from webapp.pages.display import terminal

WRITES = r"""
for n in $(seq 10 39); do echo $n >many$n.txt; done
seq 2500 >long.txt
printf 'one\r\ntwo\r\n' >ends.txt; printf 'last' >final.txt; printf 'a  \n' >a.txt
printf '\033[1;31mFAILED\033[0m <b>test_one</b>\033[K'
"""


@pytest.fixture
def rollout(runtime, make_environment, recorded):
    task = task_with(files={"ends.txt": "one\ntwo\n", "final.txt": "last\n", "a.txt": "a\n"})
    environment = make_environment([task], tools=["bash"])
    return recorded(environment, {task.id: [[bash(WRITES)]]}).rollouts.get()


def link(response, text):
    return unescape(re.search(rf'href="([^"]+)">{text}<', response.text)[1])


def test_a_step_that_changes_much_and_prints_colours(project, rollout, editor):
    step = editor.get(f"{rollout.get_absolute_url()}?step=1")
    assert '<span class="strong terminal-red">FAILED</span> &lt;b&gt;test_one' in step.text
    assert "\x1b" not in step.text
    assert "<mark>FAILED</mark>" in editor.get(f"/projects/{project.pk}/find/?q=failed").text

    assert "Line endings LF → CRLF" in step.text
    assert '<span class="added">+one<mark>␍</mark></span>' in step.text
    assert "The line break at the end of the file was removed" in step.text
    assert '<span class="added">+a<mark>  </mark></span>' in step.text

    assert "many39.txt" in editor.get(link(step, "14 more files")).text
    whole = link(step, "See the whole diff")
    assert ">+1999<" in editor.get(whole).text
    assert ">+2500<" in editor.get(f"{whole}&page=2").text


@given(
    st.lists(st.sampled_from([*"a<&\r\n\b", "\x1b", "[", "8m", "\x1b[31m", "\x1b[8m", "\x1b[2J"]))
)
def test_no_terminal_code_hides_text_or_becomes_markup(pieces):
    output = "".join(pieces)
    shown = re.sub(r'<span class="[a-z -]+">|</span>', "", terminal.to_html(output))
    assert "<" not in shown
    assert unescape(shown) == without_terminal_codes(output).replace("\x1b", "␛")
