"""Against a stand-in for vLLM and TEI, whose requests and replies follow their source code."""

import json
import math
from functools import partial

import pytest
from pydantic import ValidationError

from environments.harness import Harness
from environments.policies.model import Endpoint, RetryConfig
from environments.sandboxes.runtime import SandboxRuntime
from environments.trajectory import Step, Stop, ToolCall, ToolResult, Trajectory
from rewards.grader_spec import GraderSpec
from rewards.grading import pipeline
from rewards.grading.judges import JudgeClient, load_exchanges
from rewards.spec import Reward
from tests.agents import task_with
from tests.samples import PNG_URL
from tests.standin import classifier, failure

MODEL = {"type": "reward_model", "model": "rm"}
LOGIT = {"output": "logit", "between": [-2, 2]}
TASK = task_with(prompt="Ask for tea.", target="the-target")
ROUTES = ("classify", "pooling", "predict")


@pytest.fixture
def bare_runtime(tmp_path):
    return SandboxRuntime(tmp_path)


@pytest.fixture
def ask(bare_runtime, standin, monkeypatch):
    """The result of each part on one attempt. Each of `settings` makes a part."""
    standin.respond = classifier
    quick = partial(JudgeClient, retry_config=RetryConfig(tries=2, first_wait=0))
    monkeypatch.setattr(pipeline, "JudgeClient", quick)

    def run(attempt, *settings, task=TASK, system="", url=standin.url):
        parts = [
            {"name": str(n), "grader": MODEL | each} for n, each in enumerate(settings or [{}])
        ]
        steps = [Step(attempt) if isinstance(attempt, str) else attempt]
        judges = {("", "rm"): Endpoint("openai", "rm", url)}
        harness, reward = Harness(system=system), Reward(parts=parts)
        return pipeline.score(harness, reward, [(task, steps)], bare_runtime, judges=judges)[
            0
        ].parts

    return run


@pytest.mark.parametrize("route", ROUTES)
def test_each_route_gives_a_probability_or_a_logit_within_its_ends(ask, standin, route):
    probability, logit = ask("Tea NOW.", {"route": route}, {"route": route, **LOGIT})
    assert (probability.value, logit.value) == (pytest.approx(1 / (1 + math.e)), -1)
    assert {request.path for request in standin.requests} == {f"/{route}"}
    [clipped] = ask("NOW NOW NOW", {"route": route, **LOGIT})
    assert (clipped.value, clipped.measurement.status) == (-2, "ok")
    assert clipped.measurement.explanation.endswith("logit of -3, which counts as -2.")


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({"input": "text"}, "System: Be kind.\n\nUser: Ask for tea.\n\nAssistant: Tea."),
        ({"input": "reply"}, "Tea."),
        ({"route": "predict", "system_prompt": False}, ["Ask for tea.", "Tea."]),
        (
            {},
            [
                {"role": "system", "content": "Be kind."},
                {"role": "user", "content": "Ask for tea."},
                {"role": "assistant", "content": "Tea."},
            ],
        ),
    ],
)
def test_no_input_holds_the_reasoning_or_the_target(ask, standin, settings, sent):
    ask(Step("<think>please</think>Tea.", reasoning="please"), settings, system="Be kind.")
    [body] = [request.body for request in standin.requests]
    assert body.get("input", body.get("inputs", body.get("messages"))) == sent
    assert ("please" in json.dumps(body), "the-target" in json.dumps(body)) == (False, False)


def test_an_agent_s_calls_are_sent_and_what_it_submits_is_its_last_message():
    calls = [ToolCall("a", "bash", '{"command": "ls"}'), ToolCall("b", "submit", "{}")]
    steps = [
        Step("Looking.", tool_calls=calls[:1], results=[ToolResult("a", "pot")]),
        Step(tool_calls=calls[1:], results=[ToolResult("b", "ok")], submitted="Tea.", user="Bye."),
    ]
    request = GraderSpec(**MODEL).for_task(TASK).request(Trajectory("", "Ask.", steps))
    _, looking, result, last = request.body["messages"]
    assert (looking["tool_calls"][0]["function"]["name"], result["content"]) == ("bash", "pot")
    assert last == {"role": "assistant", "content": "Tea."}


@pytest.mark.parametrize(("route", "labels"), [("classify", "01"), ("predict", ("rude", "kind"))])
def test_a_model_with_several_classes_needs_a_label_and_labels_share_a_request(
    ask, standin, route, labels
):
    standin.respond = partial(classifier, labels=("rude", "kind"))
    parts = [{"route": route, "label": label} for label in (*labels, "", "7")]
    rude, kind, unchosen, unknown = ask("Tea, please.", *parts)
    assert (rude.value, kind.value) == pytest.approx((1 / (1 + math.e), 1 / (1 + 1 / math.e)))
    assert (unchosen.value, unknown.value, len(standin.requests)) == (None, None, 1)
    assert f"“{labels[1]}”" in unchosen.measurement.explanation


@pytest.mark.parametrize("route", ["classify", "predict"])
def test_what_is_too_long_is_never_cut_and_fails_only_if_the_task_fits(ask, route):
    padded, settings = "please " * 400 + "NOW", {"route": route, **LOGIT}
    failed, unscored = ask(padded, settings, {**settings, "if_longer": "unscored"})
    assert (failed.measurement.status, failed.value, unscored.value) == ("failed", -2, None)
    [found] = ask("Tea.", settings, task=task_with(prompt=padded))
    assert (found.value, found.measurement.explanation[:26]) == (None, "The task alone is too long")


@pytest.mark.parametrize("attempt", ["<think>please</think>", Step("Tea", stop=Stop.TOKEN_LIMIT)])
def test_an_empty_or_cut_off_reply_gets_the_least_value_with_no_request(ask, standin, attempt):
    assert (ask(attempt, LOGIT)[0].value, standin.requests) == (-2, [])


@pytest.mark.parametrize(
    ("answer", "cause", "requests"),
    [
        (failure(503), "Gave up after 2 tries", 2),
        (failure(404), "the address or the route is wrong", 1),
        ((200, {"data": []}), "the reply holds no scores", 2),
        ((200, {"data": [{"probs": [None]}]}), "the reply holds no scores", 2),
        ((200, b'{"data": [{"probs": [NaN]}]}'), "the reply holds no scores", 2),
        ((200, {"data": [{"probs": [4.5]}]}), "4.5, which is no probability", 1),
    ],
)
def test_an_error_is_not_a_zero_and_only_a_score_is_cached(ask, standin, answer, cause, requests):
    standin.respond = lambda request: answer
    [found] = ask("Tea.")
    assert (found.value, cause in found.measurement.explanation) == (None, True)
    standin.respond = classifier
    assert [ask("Tea.")[0].value for _ in range(2)] == [0.5, 0.5]
    assert len(standin.requests) == requests + 1


def test_nothing_is_sent_to_a_vendor_that_serves_no_reward_models(ask, standin, monkeypatch):
    monkeypatch.setattr(
        "environments.policies.classifier.vendor_of", lambda _: Endpoint("openai", "", standin.url)
    )
    [found] = ask("Tea.")
    assert ("serves no reward models" in found.measurement.explanation, standin.requests) == (
        True,
        [],
    )


def test_images_are_sent_with_messages_and_never_dropped_from_text(ask, standin, bare_runtime):
    content = [
        {"type": "image_url", "image_url": {"url": PNG_URL}},
        {"type": "text", "text": "Hm?"},
    ]
    task = task_with(prompt=[{"role": "user", "content": content}])
    messages, text = ask("Tea.", {}, {"input": "text"}, task=task)
    assert (messages.value, [request.prompt for request in standin.requests]) == (0.5, [content])
    assert (text.value, "The task has images" in text.measurement.explanation) == (None, True)
    [exchange] = load_exchanges(messages.measurement, bare_runtime.store)
    assert PNG_URL not in json.dumps(exchange)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"output": "logit"}, "a logit needs this"),
        ({"between": [-1, 1]}, "only for a logit"),
        ({"label": "kind"}, "scores have no names"),
        ({"input": "pair"}, "only TEI"),
        ({"route": "predict", "input": "messages"}, "takes no chat messages"),
        ({"temperature": 0}, "temperature"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        GraderSpec(**MODEL, **settings)
