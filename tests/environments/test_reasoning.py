import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from environments.reasoning import split_reasoning

FINAL = "<|start|>assistant<|channel|>final<|message|>"
# What stands before the reasoning, between it and the answer, and after the answer.
MODELS = [
    ("<think>", "</think>", ""),
    ("<THINKING>", "</THINKING>", ""),
    ("[THINK]", "[/THINK]", ""),
    ("<seed:think>", "</seed:think>", ""),
    ("<mm:think>", "</mm:think>", ""),
    ("◁think▷", "◁/think▷", ""),
    ("<|open|>think<|sep|>", "<|open|>response<|sep|>", ""),
    (
        "<|open|>think<|sep|>",
        "<|close|>think<|sep|><|open|>response<|sep|>",
        "<|close|>response<|sep|><|close|>message<|sep|>",
    ),
    ("<|channel>thought\n", "<channel|>", "<turn|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>", "<|END_RESPONSE|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|><|begin_of_solution|>", "<|end_of_solution|>"),
    ("<|channel|>analysis<|message|>", f"<|end|>{FINAL}", "<|return|>"),
    ("<|start|>assistant<|channel|>analysis<|message|>", f"<|end|>{FINAL}", ""),
    ("analysis", "assistantfinal", ""),
]


@pytest.mark.parametrize(("opener", "closer", "end"), MODELS)
def test_reasoning_is_found_whole_without_its_opener_and_without_its_end(opener, closer, end):
    thought = "Perhaps it is Paris."
    assert split_reasoning(f"{opener}{thought}{closer}Lyon{end}") == ("Lyon", thought)
    assert split_reasoning(f"{thought}{closer}\nLyon{end}") == ("Lyon", thought)
    assert split_reasoning(f"{opener}{thought}") == ("", thought)


@pytest.mark.parametrize(
    ("content", "said", "thought"),
    [
        ("A: 2 <think>or 3</think>", "A: 2", "or 3"),
        ("Here is my thought process: 3?\nHere's my response: 2", "2", "3?"),
        ("think3?thinkresponse2responsemessage", "2", "3?"),
        ("<think>Not [/THINK] yet: 3</think>2", "2", "Not [/THINK] yet: 3"),
        ('It is "3"</think>"2"', '"2"', 'It is "3"'),
        ("<|channel|>final <|constrain|>json<|message|>{}<|return|>", "{}", ""),
        (f"<|channel|>commentary<|message|>3?<|end|>{FINAL}2", "2", "3?"),
        ("<|open|>response<|sep|>2<|close|>response<|sep|>", "2", ""),
    ],
)
def test_rarer_shapes(content, said, thought):
    assert split_reasoning(content) == (said, thought)


@pytest.mark.parametrize(
    "content",
    [
        " A: 2\n",
        "Here's my thought process: 6 times 7 is 42.",
        "It is 42. Here is my response: thanks.",
        "Mistral opens its reasoning with `[THINK]`.",
        'def answer(text):\n    return text.split("</think>")[-1]',
        "analysisResult = run()",
        "analysis of the data gives 42",
        "thought\nbought",
    ],
)
def test_ordinary_text_is_left_as_it_is(content):
    assert split_reasoning(content) == (content, "")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(MODELS), *[st.text("ab \n{}<>|[]`", max_size=20)] * 2)
def test_no_reasoning_reaches_the_answer(model, thought, answer):
    opener, closer, end = model
    content = f"{opener}So {thought}.{closer}={answer}.{end}"
    assert split_reasoning(content) == (f"={answer}.", f"So {thought}.")
