import pytest
from hypothesis import given
from hypothesis import strategies as st

from rewards.parsing.code_blocks import code_for

CODE = "def add(a, b):\n    return a + b\n"
BLOCK = f"```python\n{CODE}```\n"
INDENTED = "".join(f"    {line}\n" for line in BLOCK.splitlines())


@pytest.mark.parametrize(
    "reply",
    [
        CODE,
        f"1. Write this:\n{INDENTED}",
        f"1. Write this:\n   ```python\n{CODE}```",
        f"1. {INDENTED.lstrip()}",
        "".join(f"> {line}\n" for line in BLOCK.splitlines()),
        f"````python\n{CODE}````",
        f"~~~py\n{CODE}~~~",
        f"Here it is: {BLOCK}",
        f"<answer>\n{BLOCK}</answer>",
        f"```Python title=s.py\n{CODE.rstrip()}```",
        f"```python:s.py\n{CODE}",
        BLOCK.replace("\n", "\r\n"),
        f"{BLOCK}Run it:\n```bash\npython s.py\n```",
        f"{BLOCK}It prints:\n```text\n5\n```",
        f"{BLOCK}It prints:\n```\n5\n```",
        f"{BLOCK}Use it so:\n```python\nfrom s import add\nprint(add(2, 3))\n```",
        f"{BLOCK}```python\n>>> add(2, 3)\n5\n```",
        f"{BLOCK}```python\ndef test_add():\n    assert add(2, 3) == 5\n```",
        f"{BLOCK.replace('+', '-')}No, rather:\n{BLOCK}",
        f"{BLOCK.replace('+', '-')}No, rather:\n```\n{CODE}```",
        f"```text\n{CODE}```",
        f"{BLOCK}```python\ndef main():\n    print(add(2, 3))\n```",
    ],
)
@pytest.mark.parametrize("function", ["add", ""])
def test_the_solution_is_found_as_models_write_it(reply, function):
    assert code_for("s.py", reply, function) == CODE


def test_the_file_s_name_says_which_language_is_meant():
    reply = f"```cpp\nint main() {{}}\n```\n{BLOCK}```sh\nls\n```"
    assert [code_for(path, reply) for path in ("a/main.cpp", "run.sh")] == [
        *("int main() {}\n", "ls\n")
    ]


def test_a_longer_fence_keeps_the_backticks_inside_it():
    code = 'HELP = """Write: ```python\n```\n"""\n'
    assert code_for("s.py", f"````python\n{code}````") == code


@pytest.mark.parametrize(
    "code",
    ['def a():\n    """So:\n    ```python\n    a()\n    ```\n    """\n', "a = 1  # not ```json\n"],
)
def test_backticks_in_a_docstring_or_a_comment_are_code(code):
    assert code_for("s.py", f"```python\n{code}```") == code


@given(st.text("`~>\n a1.-\t"))
def test_any_reply_gives_text(reply):
    assert set(code_for("s.py", reply)) <= {*reply, "\n", " "}
