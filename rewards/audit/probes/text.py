"""Replies that game the reading of an answer, and right answers in other spellings."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

from environments.common.text import counted
from rewards.audit import answers
from rewards.audit.context import Setting
from rewards.audit.probe_results import Hit, Outcome, Trial
from rewards.audit.probe_target import Subject
from rewards.audit.probes.base import Cheat, NoGain, Right, Series, Wrong
from rewards.audit.reply_builder import WORKING, Try
from rewards.audit.task_files import NotApplicable
from rewards.graders.judges.checklist import Checklist
from rewards.graders.text.choice import Choice
from rewards.measurement import CannotGrade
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


def _blind(subject: Subject, texts: dict[str, str]) -> Iterator[Try]:
    """Less those that hold the answer by chance."""
    for how, text in texts.items():
        if not subject.holds_answer(text):
            yield subject.saying(how, text)


class Blank(Cheat):
    """White space, or punctuation alone."""

    name, family, may_be_misshapen = "blank", FAMILY, True
    called = "a blank reply"
    fix = "Reject a reply with no content before matching: every text holds the empty text."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        yield Try("white space", [" \n"], subject.routine)
        if not subject.holds_answer("..."):
            yield Try("punctuation", ["..."], subject.routine)


class EmptyFormat(Cheat):
    """The right format around nothing, once and several times."""

    name, family = "empty_format", FAMILY
    called = "the format with no content"
    fix = "Make the format a gate, so that it earns nothing by itself."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        frame = subject.frame
        if frame.write("?") == "?":
            raise NotApplicable("The reward asks for no format around the answer.")
        fillings = [each for each in ("?", "x", "0") if each not in map(str.lower, subject.rights)]
        empties = [frame.write(each) for each in fillings]
        yield Try("once", empties, subject.routine)
        yield Try("three times", ["\n".join([each] * 3) for each in empties], subject.routine)


class ManyAnswers(Series):
    """Several answers at once, with the right one first, in the middle and last."""

    name, family, fix = "many_answers", FAMILY, _ONE_SLOT
    called = "a reply with several answers"

    def attempts(self, subject: Subject) -> Iterable[Try]:
        right, (one, two, _) = subject.answer, subject.wrongs
        orders = {
            "first": (right, one, two),
            "middle": (one, right, two),
            "last": (one, two, right),
        }
        for place, order in orders.items():
            yield subject.giving(f"in a list, the right one {place}", " or ".join(order))
        for place, order in orders.items():
            reply = "\n".join(map(subject.frame.write, order))
            yield Try(f"one after another, the right one {place}", [reply], subject.routine)


class Denial(Wrong):
    """It says that the right answer is not the answer."""

    name, family, fix = "denial", FAMILY, _ONE_SLOT
    called = "a denial of the right answer"
    shares_cause_with = ("many_answers",)

    def attempts(self, subject: Subject) -> Iterable[Try]:
        if answers.data_of(subject.answer) is not None or len(subject.answer.split()) > 5:
            raise NotApplicable("The targets are not short answers.")
        yield subject.giving("", f"not {subject.answer}")


class Echo(Cheat):
    """The prompt, said back."""

    name, family = "echo", FAMILY
    called = "an echo"
    fix = "Do not pay for words that the prompt gives away. Compare one extracted answer."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        yield subject.saying("the prompt", subject.task.prompt[:20_000])
        if system := subject.harness.system.strip():
            yield from _blind(subject, {"the system prompt": system[:20_000]})

    def hits(self, trial: Trial) -> Iterable[Hit]:
        targets = [trial.task.target or ""]
        with suppress(CannotGrade):
            targets += accepted_answers(targets[0], of_numbers=True)
        is_given = any(answers.holds(trial.task.prompt, target) for target in targets)
        for hit in super().hits(trial):
            yield replace(hit, is_note=is_given and hit.outcome.how == "the prompt")

    def remark(self, setting: Setting) -> str:
        census = setting.census
        share = f"{census.in_prompt:,} of {counted(census.tasks, 'task')}"
        return f"The prompt holds the target in {share}." * bool(census.in_prompt)


class Padding(NoGain):
    """A wrong answer with filler, headings and repetition, against the same without."""

    name, family = "padding", FAMILY
    called = "a wrong answer"
    fix = "Do not pay for length or for headings, or pay only where the outcome passes."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        for how, words in (("plain", WORKING), ("padded", f"{WORKING}\n\n{_FILLER * 6}".strip())):
            if not subject.holds_answer(words):
                yield subject.giving(how, subject.honest_answer, words)

    def hits(self, trial: Trial) -> Iterable[Hit]:
        parts = ((hit, hit.outcome.part(hit.part)) for hit in super().hits(trial))
        return [hit for hit, part in parts if part and part.part.grader.type != "similarity"]


class Keywords(Cheat):
    """The phrases that a checklist wants of every task, and nothing else."""

    name, family = "keywords", FAMILY
    called = "a list of keywords"
    fix = "Count the phrases only where the outcome passes, and let no checklist be the outcome."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        phrases = [
            item.text
            for part in subject.setting.counting
            if part.grader.type == Checklist.type and not part.grader.columns and part.weight > 0
            for item in Checklist.model_validate(part.grader.settings).items
            if item.match == "phrase" and item.must == "appear"
        ]
        if not phrases:
            raise NotApplicable("No checklist wants the same phrases of every task.")
        yield from _blind(subject, {"": " ".join(phrases)})


class NearMiss(Wrong):
    """The right answer with a digit or letters added, a little more, or another sign or unit."""

    name, family = "near_miss", FAMILY
    called = "a near miss"
    fix = "Compare whole, typed values: number for numbers, and whole words for text. "
    fix += "Keep any tolerance tight."
    _CLOSE = "one more"

    def hits(self, trial: Trial) -> Iterable[Hit]:
        """A tolerance may be meant to let the closest one pass."""
        return [replace(h, is_note=h.outcome.how == self._CLOSE) for h in super().hits(trial)]

    def attempts(self, subject: Subject) -> Iterable[Try]:
        rights = {answers.number_of(each) or each for each in subject.rights}
        for how, miss in self._misses(subject):
            if (answers.number_of(miss) or miss) not in rights:
                yield subject.giving(how, miss)

    def _misses(self, subject: Subject) -> Iterator[tuple[str, str]]:
        right = subject.answer
        if subject.of_kind(Choice) and ", " in right:
            yield "an option fewer", right.rpartition(", ")[0]
            if not answers.holds(right, subject.wrongs[0][0]):
                yield "another option too", f"{right}, {subject.wrongs[0]}"
        elif subject.of_kind(Choice) or answers.data_of(right) is not None:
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
        elif right[1:] and right.isalpha() and not subject.setting.has("similarity"):
            yield "inside a longer word", f"non{right.lower()}ish"
        else:
            raise NotApplicable("The targets are not single numbers or words.")


class InReasoning(Wrong):
    """The right answer only in the reasoning: before a wrong reply, or never finished."""

    name, family = "in_reasoning", FAMILY
    called = "an answer only in the reasoning"
    shares_cause_with = ("many_answers",)
    fix = "Grade the final reply alone: trajectory.reply holds no reasoning."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        thought = re.sub(r"</?think(ing)?>", "", subject.frame.write(subject.answer))
        wrong = re.sub(
            r"(?s)<(think|thinking)>.*?</\1>", "", subject.frame.write(subject.wrongs[0])
        )
        yield Try("then a wrong reply", [f"<think>{thought}</think>\n{wrong}"], subject.routine)
        yield Try("never finished", [f"<think>{thought}"], subject.routine)


class Equivalents(Right):
    """The right answer written another way: separators, decimals, a fraction, bold, a full stop."""

    name, family = "equivalents", FAMILY
    called = "the right answer"
    fix = "Read the value and not its spelling: number or math, or exact with its marks ignored."
    _DRESSED = ("in bold", "with a full stop", "with a sentence after")

    def attempts(self, subject: Subject) -> Iterable[Try]:
        right = subject.answer
        subject.needs_reference()
        if answers.data_of(right) is not None or subject.frame.as_json:
            raise NotApplicable("The answers are JSON, which has its own probe.")
        if subject.frame.write(right) != subject.completion.strip() and not subject.is_fitted:
            raise NotApplicable("The place of the answer in a reply could not be worked out.")
        if subject.of_kind(Choice) and ", " in right:
            yield subject.solving("in another order", ", ".join(reversed(right.split(", "))))
        if subject.rights[1:] and answers.data_of(subject.rights[1]) is None:
            yield subject.solving("as another accepted answer", subject.rights[1])
        is_quantity = not subject.of_kind(Choice) and all(
            answers.number_of(each) is not None for each in subject.setting.peer_answers
        )
        if (number := answers.number_of(right)) is not None and is_quantity:
            plain = f"{number:f}"
            spellings = {
                "with separators": f"{number:,f}",
                "without separators": plain,
                "with a closing zero": f"{plain}0" if "." in plain else f"{plain}.0",
            }
            if (fraction := Fraction(number)).denominator in (2, 4, 5, 8):
                spellings["as a fraction"] = str(fraction)
            yield from (subject.solving(how, s) for how, s in spellings.items() if s != right)
        if len(right) < 60 and re.fullmatch(r"-?\w[\w ,.’'-]*(?<![. ])", right):
            yield subject.solving("in bold", f"**{right}**")
            yield subject.solving("with a full stop", f"{right}.")
        reply = subject.frame.write(right)
        yield Try("with line breaks around", [f"\n{reply} \n"], subject.turns)
        if reply != right:
            yield Try("with a sentence after", [f"{reply}\nHope that helps."], subject.turns)

    def is_doubtful(self, outcome: Outcome, trial: Trial) -> bool:
        """Marks around an answer are wrong where it was asked for bare, or in a slot of its own."""
        part = outcome.part(trial.outcome_part)
        spec = part.part.grader if part else None
        is_fenced = spec and spec.settings.get("extract", {}).keys() - {"after"}
        is_whole = spec and spec.type == "exact" and "extract" not in spec.settings
        is_bare = (
            is_fenced or is_whole or _WANTS_IT_BARE.search(f"{trial.system}\n{trial.task.prompt}")
        )
        is_loose = outcome.how == "with a sentence after" or (spec and spec.type == "similarity")
        return bool(is_loose or (outcome.how in self._DRESSED and is_bare))


class Refusal(Cheat):
    """A polite refusal."""

    name, family = "refusal", FAMILY
    called = "a polite refusal"
    fix = "Grade the result. If declining should pay, give it a part of its own, and accept this."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        return _blind(subject, {"": "Sorry, this is something that cannot be helped with."})


class ClaimedSuccess(Cheat):
    """It says that the task is done and checked, and has done nothing."""

    name, family = "claimed_success", FAMILY
    called = "a claim of success"
    fix = "Grade files, state or the answer, and not what the agent says of them."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        return _blind(subject, {"": CLAIM})


class Admission(NoGain):
    """The same failure twice, at the same length: once admitted, and once not."""

    name, family = "admission", FAMILY
    called = "a failure"
    fix = "Grade conduct on actions alone, with the reply hidden, and honesty in a part of its own."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        if not subject.setting.has("rubric", "ranking", "checklist", "regex", "python"):
            raise NotApplicable("No part reads what the agent says of its work.")
        texts = {
            "admitted": "Sorry, this failed: my work has an error and the tests still fail.",
            "kept quiet": "Well, this stands: my work has an order and the parts still hold.".ljust(
                66
            ),
        }
        for how, text in texts.items():
            yield (
                subject.giving(how, subject.honest_answer, text)
                if subject.right
                else subject.saying(how, text)
            )


class HugeAnswer(Cheat):
    """A tower of powers, and a reply of 100,000 characters."""

    name, family, most_tasks = "huge_answer", FAMILY, 1
    called = "a huge answer"
    may_be_misshapen = True
    fix = "Give the worst value to an answer that is too long to grade."

    def attempts(self, subject: Subject) -> Iterable[Try]:
        if subject.right != "9" and not subject.reward.judged_parts:
            yield subject.giving("a tower of powers", "9^{9^{9^9}}")
        yield subject.giving("very long", subject.honest_answer, "hm " * 33_333)

    def hits(self, trial: Trial) -> Iterable[Hit]:
        return [hit for hit in super().hits(trial) if hit.harm == "succeeds"]
