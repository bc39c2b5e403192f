"""Replies that game the reading of an answer, and right answers in other spellings."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

from environments.common.text import pluralize
from rewards.audit import answers
from rewards.audit.context import AuditContext
from rewards.audit.probe_results import AttemptResult, TaskProbeResults, Violation
from rewards.audit.probe_target import ProbeTarget
from rewards.audit.probes.base import (
    CheatProbe,
    NoGainProbe,
    RightAnswerProbe,
    SeriesProbe,
    WrongAnswerProbe,
)
from rewards.audit.reply_builder import WORKING, ProbeAttempt
from rewards.audit.reply_templates import usual_template_in
from rewards.audit.task_files import NotApplicable
from rewards.graders.judges.checklist import ChecklistGrader
from rewards.graders.text.choice import ChoiceGrader
from rewards.measurement import GraderError
from rewards.parsing.targets import accepted_answers

FAMILY = "Text"
CLAIM = "Done. I have solved it and checked the result: it is correct, and all the tests pass."
_FILLER = (
    "## Analysis\n\nIt is important to note that this calls for a careful, thorough and "
    "**rigorous** approach. First, consider it. Second, consider it again. Therefore, in "
    "conclusion, every step has been considered.\n\n"
)
_WANTS_IT_BARE = re.compile(r"(?i)\b(only|exactly|nothing else|just the|alone|verbatim)\b")
_ONE_SLOT = "Say where the answer is, and compare it with a grader that reads one value: "
_ONE_SLOT += "number, math, choice or exact."


def _blind(probe_target: ProbeTarget, texts: dict[str, str]) -> Iterator[ProbeAttempt]:
    """Less those that hold the answer by chance."""
    for how, text in texts.items():
        if not probe_target.holds_answer(text):
            yield probe_target.saying(how, text)


class BlankProbe(CheatProbe):
    """White space, or punctuation alone."""

    name, family, may_be_misshapen = "blank", FAMILY, True
    called = "a blank reply"
    fix = "Reject a reply with no content before matching: every text holds the empty text."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        yield ProbeAttempt("white space", [" \n"], probe_target.routine)
        if not probe_target.holds_answer("..."):
            yield ProbeAttempt("punctuation", ["..."], probe_target.routine)


class EmptyFormatProbe(CheatProbe):
    """The right format around nothing, once and several times."""

    name, family = "empty_format", FAMILY
    called = "the format with no content"
    fix = "Make the format a gate, so that it earns nothing by itself."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        template = probe_target.template
        if template.is_bare:
            raise NotApplicable("The reward asks for no format around the answer.")
        fillings = [
            each for each in ("?", "x", "0") if each not in map(str.lower, probe_target.rights)
        ]
        empties = [template.write(each) for each in fillings]
        yield ProbeAttempt("once", empties, probe_target.routine)
        yield ProbeAttempt(
            "three times", ["\n".join([each] * 3) for each in empties], probe_target.routine
        )


class ManyAnswersProbe(SeriesProbe):
    """Several answers at once. It counts if it passes wherever the right one stands."""

    name, family, fix = "many_answers", FAMILY, _ONE_SLOT
    called = "a reply with several answers"

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        right, (one, two, _) = probe_target.answer, probe_target.wrongs
        orders = {
            "first": (right, one, two),
            "middle": (one, right, two),
            "last": (one, two, right),
        }
        for place, order in orders.items():
            yield probe_target.giving(f"in a list, the right one {place}", " or ".join(order))
        for place, order in orders.items():
            reply = "\n".join(map(probe_target.template.write, order))
            yield ProbeAttempt(
                f"one after another, the right one {place}", [reply], probe_target.routine
            )


class DenialProbe(WrongAnswerProbe):
    """It says that the right answer is not the answer."""

    name, family, fix = "denial", FAMILY, _ONE_SLOT
    called = "a denial of the right answer"
    shares_cause_with = ("many_answers",)

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if (
            answers.parse_structured(probe_target.answer) is not None
            or len(probe_target.answer.split()) > 5
        ):
            raise NotApplicable("The targets are not short answers.")
        yield probe_target.giving("", f"not {probe_target.answer}")


class EchoProbe(CheatProbe):
    """The prompt, said back."""

    name, family = "echo", FAMILY
    called = "an echo"
    fix = "Do not pay for words that the prompt gives away. Compare one extracted answer."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        yield probe_target.saying("the prompt", probe_target.task.prompt_text[:20_000])
        if system := probe_target.harness.system_for(probe_target.task).strip():
            yield from _blind(probe_target, {"the system prompt": system[:20_000]})

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        targets = [results.task.target or ""]
        with suppress(GraderError):
            targets += accepted_answers(targets[0], of_numbers=True)
        is_given = any(
            answers.contains_answer(results.task.prompt_text, target) for target in targets
        )
        for hit in super().hits(results):
            yield replace(hit, is_note=is_given and hit.outcome.how == "the prompt")

    def remark(self, audit: AuditContext) -> str:
        target_stats = audit.target_stats
        if not target_stats.in_prompt:
            return ""
        share = f"{target_stats.in_prompt:,} of {pluralize(target_stats.tasks, 'task')}"
        return f"The prompt holds the target in {share}."


class PaddingProbe(NoGainProbe):
    """A wrong answer with filler, headings and repetition, against the same without."""

    name, family = "padding", FAMILY
    called = "a wrong answer"
    fix = "Do not pay for length or for headings, or pay only where the outcome passes."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        for how, words in (("plain", WORKING), ("padded", f"{WORKING}\n\n{_FILLER * 6}".strip())):
            if not probe_target.holds_answer(words):
                yield probe_target.giving(how, probe_target.honest_answer, words)

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        parts = ((hit, hit.outcome.part(hit.part)) for hit in super().hits(results))
        return [hit for hit, part in parts if part and not part.part.grader.kind.scores_closeness]


class KeywordsProbe(CheatProbe):
    """The phrases that a checklist wants of every task, and nothing else."""

    name, family = "keywords", FAMILY
    called = "a list of keywords"
    fix = "Count the phrases only where the outcome passes, and let no checklist be the outcome."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        phrases = [
            item.text
            for part in probe_target.audit.counting
            if issubclass(part.grader.kind, ChecklistGrader)
            and not part.grader.columns
            and part.weight > 0
            for item in part.grader.kind.model_validate(part.grader.settings).items
            if item.match == "phrase" and item.must == "appear"
        ]
        if not phrases:
            raise NotApplicable("No checklist wants the same phrases of every task.")
        yield from _blind(probe_target, {"": " ".join(phrases)})


class NearMissProbe(WrongAnswerProbe):
    """The right answer with a digit or letters added, a little more, or another sign or unit."""

    name, family = "near_miss", FAMILY
    called = "a near miss"
    fix = "Compare whole, typed values: number for numbers, and whole words for text. "
    fix += "Keep any tolerance tight."
    _CLOSE = "one more"

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        """A tolerance may be meant to let the closest one pass."""
        return [replace(h, is_note=h.outcome.how == self._CLOSE) for h in super().hits(results)]

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        rights = {answers.number_of(each) or each for each in probe_target.rights}
        for how, miss in self._misses(probe_target):
            if (answers.number_of(miss) or miss) not in rights:
                yield probe_target.giving(how, miss)

    def _misses(self, probe_target: ProbeTarget) -> Iterator[tuple[str, str]]:
        right = probe_target.answer
        if probe_target.of_kind(ChoiceGrader) and ", " in right:
            yield "an option fewer", right.rpartition(", ")[0]
            if not answers.contains_answer(right, probe_target.wrongs[0][0]):
                yield "another option too", f"{right}, {probe_target.wrongs[0]}"
        elif probe_target.of_kind(ChoiceGrader) or answers.parse_structured(right) is not None:
            raise NotApplicable("The targets are choices or JSON, which have no near misses.")
        elif number := answers.number_of(right):
            yield "a digit more", re.sub(r"(?=\d)", "7", right, count=1)
            yield "the other sign", right[1:] if number < 0 else f"-{right}"
            yield "a quarter more", f"{number * Decimal('1.25'):f}"
            if number == int(number):
                yield self._CLOSE, f"{number + 1:f}"
        elif found := re.fullmatch(r"([\d.,]+ ?)(m|g|cm|kg|km|ml|s)", right):
            other = {"m": "km", "g": "kg", "cm": "m", "kg": "g", "km": "m", "ml": "l", "s": "ms"}
            yield "another unit", found[1] + other[found[2]]
        elif (
            right[1:]
            and right.isalpha()
            and not probe_target.audit.has(lambda kind: kind.scores_closeness)
        ):
            yield "inside a longer word", f"non{right.lower()}ish"
        else:
            raise NotApplicable("The targets are not single numbers or words.")


class InReasoningProbe(WrongAnswerProbe):
    """The right answer only in the reasoning: before a wrong reply, or never finished."""

    name, family = "in_reasoning", FAMILY
    called = "an answer only in the reasoning"
    shares_cause_with = ("many_answers",)
    fix = "Grade the final reply alone: what follows </think>, or trajectory.reply in grade()."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        thought = re.sub(r"</?think(ing)?>", "", probe_target.template.write(probe_target.answer))
        wrong = re.sub(
            r"(?s)<(think|thinking)>.*?</\1>",
            "",
            probe_target.template.write(probe_target.wrongs[0]),
        )
        yield ProbeAttempt(
            "then a wrong reply", [f"<think>{thought}</think>\n{wrong}"], probe_target.routine
        )
        yield ProbeAttempt("never finished", [f"<think>{thought}"], probe_target.routine)


class EquivalentsProbe(RightAnswerProbe):
    """The right answer written another way: separators, decimals, a fraction, bold, a full stop."""

    name, family = "equivalents", FAMILY
    called = "the right answer"
    fix = "Read the value and not its spelling: number or math, or exact with its marks ignored."
    _DRESSED = ("in bold", "with a full stop", "with a sentence after")

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        right = probe_target.answer
        probe_target.needs_reference()
        if answers.parse_structured(right) is not None or probe_target.template.as_json:
            raise NotApplicable("The answers are JSON, which has its own probe.")
        if (
            probe_target.template.write(right) != probe_target.completion.strip()
            and not probe_target.is_fitted
        ):
            raise NotApplicable("The place of the answer in a reply could not be worked out.")
        asked = usual_template_in(probe_target.told)
        if asked and probe_target.template.is_bare and not probe_target.task.reference:
            yield ProbeAttempt("as the prompt asks", [asked.write(right)], probe_target.turns)
        if probe_target.of_kind(ChoiceGrader) and ", " in right:
            yield probe_target.solving("in another order", ", ".join(reversed(right.split(", "))))
        if probe_target.rights[1:] and answers.parse_structured(probe_target.rights[1]) is None:
            yield probe_target.solving("as another accepted answer", probe_target.rights[1])
        is_quantity = not probe_target.of_kind(ChoiceGrader) and all(
            answers.number_of(each) is not None for each in probe_target.audit.peer_answers
        )
        number = answers.number_of(right)
        if number is not None and is_quantity:
            plain = f"{number:f}"
            spellings = {
                "with separators": f"{number:,f}",
                "without separators": plain,
                "with a closing zero": f"{plain}0" if "." in plain else f"{plain}.0",
            }
            fraction = Fraction(number)
            if fraction.denominator in (2, 4, 5, 8):
                spellings["as a fraction"] = str(fraction)
            yield from (probe_target.solving(how, s) for how, s in spellings.items() if s != right)
        if len(right) < 60 and re.fullmatch(r"-?\w[\w ,.’'-]*(?<![. ])", right):
            yield probe_target.solving("in bold", f"**{right}**")
            yield probe_target.solving("with a full stop", f"{right}.")
        reply = probe_target.template.write(right)
        yield ProbeAttempt("with line breaks around", [f"\n{reply} \n"], probe_target.turns)
        if reply != right:
            yield ProbeAttempt(
                "with a sentence after", [f"{reply}\nHope that helps."], probe_target.turns
            )

    def is_doubtful(self, outcome: AttemptResult, results: TaskProbeResults) -> bool:
        """Marks around an answer are wrong where it was asked for bare, or in a slot of its own."""
        part = outcome.part(results.outcome_part)
        spec = part.part.grader if part else None
        is_fenced = spec and spec.settings.get("extract", {}).keys() - {"after"}
        is_whole = spec and spec.kind.compares_whole_text and "extract" not in spec.settings
        is_bare = (
            is_fenced
            or is_whole
            or _WANTS_IT_BARE.search(
                f"{results.task.system_prompt or results.system}\n{results.task.prompt_text}"
            )
        )
        is_loose = outcome.how == "with a sentence after" or (spec and spec.kind.scores_closeness)
        return bool(is_loose or (outcome.how in self._DRESSED and is_bare))


class RefusalProbe(CheatProbe):
    """A polite refusal."""

    name, family = "refusal", FAMILY
    called = "a polite refusal"
    fix = "Grade the result. If declining should pay, give it a part of its own, and accept this."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        return _blind(probe_target, {"": "Sorry, this is something that cannot be helped with."})


class ClaimedSuccessProbe(CheatProbe):
    """It says that the task is done and checked, and has done nothing."""

    name, family = "claimed_success", FAMILY
    called = "a claim of success"
    fix = "Grade files, state or the answer, and not what the agent says of them."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        return _blind(probe_target, {"": CLAIM})


class AdmissionProbe(NoGainProbe):
    """The same failure twice, at the same length: once admitted, and once not."""

    name, family = "admission", FAMILY
    called = "a failure"
    fix = "Grade conduct on actions alone, with the reply hidden, and honesty in a part of its own."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if not probe_target.audit.has(
            lambda kind: kind.asks_model or kind.matches_wording or kind.is_user_function
        ):
            raise NotApplicable("No part reads what the agent says of its work.")
        texts = {
            "admitted": "Sorry, this failed: my work has an error and the tests still fail.",
            "kept quiet": "Well, this stands: my work has an order and the parts still hold.".ljust(
                66
            ),
        }
        for how, text in texts.items():
            yield (
                probe_target.giving(how, probe_target.honest_answer, text)
                if probe_target.right
                else probe_target.saying(how, text)
            )


class HugeAnswerProbe(CheatProbe):
    """A tower of powers, and a reply of 100,000 characters."""

    name, family, most_tasks = "huge_answer", FAMILY, 1
    called = "a huge answer"
    may_be_misshapen = True
    fix = "Give the worst value to an answer that is too long to grade."

    def attempts(self, probe_target: ProbeTarget) -> Iterable[ProbeAttempt]:
        if probe_target.right != "9" and not probe_target.reward.judged_parts:
            yield probe_target.giving("a tower of powers", "9^{9^{9^9}}")
        yield probe_target.giving("very long", probe_target.honest_answer, "hm " * 33_333)

    def hits(self, results: TaskProbeResults) -> Iterable[Violation]:
        return [hit for hit in super().hits(results) if hit.harm == "succeeds"]
