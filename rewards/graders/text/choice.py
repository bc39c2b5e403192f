import re
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Literal

from pydantic import Field

from environments.common.text import quoted
from environments.tasks import Task
from rewards.graders.base import TargetGrader
from rewards.measurement import GraderError, Measurement, measured
from rewards.parsing.choices import DIGIT_LETTERS, ChoiceOptions, with_letters_for_digits
from rewards.parsing.targets import accepted_answers

_KEYS = re.compile(r"(?:10|\d)(?: ?(?:[,; ]|and) ?(?:10|\d))*")
_LETTERED = re.compile(r"(?s)(?<!\S)\(?A[).:] .*\s\(?B[).:] ")
_NUMBERED = re.compile(r"(?s)(?<!\S)\(?1[).:] .*\s\(?2[).:] ")
_NUMBERED_FROM_0 = re.compile(r"(?<!\S)\(?0[).:] ")


@dataclass(frozen=True)
class AnswerKey:
    """The right options of one question."""

    options: ChoiceOptions
    letters: str
    is_numbered: bool = False  # then `DIGIT_LETTERS` stand in for the numbers

    def written(self, letters: str) -> str:
        keys = [str(DIGIT_LETTERS.index(each)) if self.is_numbered else each for each in letters]
        return ", ".join(keys)


class ChoiceGrader(TargetGrader):
    """1 if the answer picks the right option of a multiple-choice question, and no other.

    A target such as "A, C" wants all of those letters. Where the options have numbers in place of
    letters, the target is the number.
    """

    type = "choice"
    code_version = 2
    reads_one_value = True

    options: list[str] = Field(
        [],
        max_length=26,
        description="The options' texts, in order. With them, an answer may give the text.",
    )
    target_is: Literal["letter or text", "letter", "text", "index from 0", "index from 1"] = (
        "letter or text"
    )

    def accepted(self, task: Task) -> list[str]:
        target = self.target(task)
        is_text = target in map(str.strip, self.options)
        return [target] if is_text else accepted_answers(target, of_numbers=True)

    def check(self, task: Task) -> None:
        self.right_answers(task)

    def right_answers(self, task: Task) -> list[str]:
        keys = (self._key(target, task.question) for target in self.accepted(task))
        return [key.written(key.letters) for key in keys]

    def value_count(self, target: str) -> int:
        if target in map(str.strip, self.options):
            return 1
        if _KEYS.fullmatch(target):
            return len(re.findall(r"\d+", target))
        return len(ChoiceOptions(ascii_uppercase).by_letters(target) or "A")

    def compare_for(self, task: Task, answer: str, target: str) -> Measurement:
        return self.compare(answer, target, task.question)

    def compare(self, answer: str, target: str, question: str = "") -> Measurement:
        key = self._key(target, question)
        if key.is_numbered:
            answer = with_letters_for_digits(answer)
        picked = key.options.picked(answer, wanted=len(key.letters))
        given, is_right = key.written(picked), picked == key.letters
        verdict = "is right" if is_right else f"is not the target, {key.written(key.letters)}"
        return measured(is_right, f"{given} {verdict}.", given)

    def _key(self, target: str, question: str) -> AnswerKey:
        texts = tuple(self.options)
        options = ChoiceOptions(ascii_uppercase[: len(texts) or None], texts)
        if self.target_is.startswith("index"):
            letters = self._by_index(target, options)
        else:
            letters = self._by_letter_or_text(target, options)
        is_numbered = bool(_NUMBERED.search(question)) and not _LETTERED.search(question)
        if letters and not (is_numbered and self.target_is.startswith("index")):
            last = max(*letters, "J")  # without options, a later letter is taken for a word
            up_to_last = ChoiceOptions(ascii_uppercase[: ascii_uppercase.index(last) + 1])
            return AnswerKey(options if texts else up_to_last, letters)
        first = 0 if _NUMBERED_FROM_0.search(question) else 1
        numbered = ChoiceOptions(DIGIT_LETTERS[first:][: len(texts) or None], texts)
        if letters and len(texts) <= len(numbered.letters) and max(letters) <= "J":
            shifted = (numbered.letters[ascii_uppercase.index(each)] for each in letters)
            return AnswerKey(numbered, "".join(shifted), is_numbered=True)
        if letters:
            return AnswerKey(options, letters)
        may_be_number = is_numbered or not (texts or _LETTERED.search(question))
        if self.target_is == "letter or text" and may_be_number and _KEYS.fullmatch(target):
            keys = sorted({DIGIT_LETTERS[int(each)] for each in re.findall(r"\d+", target)})
            if set(keys) <= set(numbered.letters):
                return AnswerKey(numbered, "".join(keys), is_numbered=True)
        hint = " If it counts the options, set target_is to an index." if target.isdigit() else ""
        raise GraderError(f"The target {quoted(target)} is no option's {self.target_is}.{hint}")

    def _by_index(self, target: str, options: ChoiceOptions) -> str | None:
        letters = {str(n): each for n, each in enumerate(options.letters, int(self.target_is[-1]))}
        indexes = re.split(r"\s*(?:[,;\s]|and)+\s*", target)
        if not all(index in letters for index in indexes):
            return None
        return "".join(sorted({letters[index] for index in indexes}))

    def _by_letter_or_text(self, target: str, options: ChoiceOptions) -> str | None:
        as_text = options.by_text(target)
        as_letters = options.by_letter(target) or options.by_letters(target)
        if self.target_is == "text":
            return as_text
        if self.target_is == "letter":
            return as_letters or options.by_label(target)
        is_very_text = target in map(str.strip, self.options)
        if is_very_text and as_letters and as_letters != as_text:
            raise GraderError(
                f"The target {quoted(target)} is ambiguous: it is a letter, and also the text of "
                f"option {as_text}. Set target_is to “letter” or “text”."
            )
        if options.by_letter(target):
            return as_letters
        return as_text or as_letters or options.by_label(target)
