import re
from string import ascii_uppercase
from typing import Literal

from pydantic import Field

from environments.tasks import Task
from environments.text import quoted
from rewards.graders.base import TargetGrader
from rewards.measurement import CannotGrade, Measurement, NoAnswer, Unclear, measured
from rewards.reading.hedges import is_hedged
from rewards.reading.phrases import normal_text

_ALONE = re.compile(r"\W*(?:(?:option|answer|choice|boxed|text)\W+)*([a-z])\W*", re.IGNORECASE)
_LABEL = re.compile(r"(?:^\W*|\(|\b(?i:is|option|choice|answer:?)\W+)([A-Za-z])(?:\)|[.:]\**\s)")
_ANOTHER_LABEL = re.compile(
    r"(?:\b(?i:or|and|maybe|option|choice|answer is|answer:)\W+|^\W*|[(,/&] ?)"
    r"([A-Z])(?![\w'’-]| [a-z]|\.\w)"
    r"|\s([A-Z])\) \w",
    re.MULTILINE,
)
_STATED = re.compile(
    r"(?<![Ii]f the )(?i:(?:answer|choice|option)(?: is|:)|should be)[ :*(]*([A-Z])\)?"
    r"(?![\w'’-]| (?!or|and|but|because|with|as|since)[a-z])(?=(.*(?:\n+Or .*)?))"
)
_LETTER = re.compile(r"(?<![\w'’°-])[A-Z](?![\w'’-]|\.\w)", re.ASCII)
_VERBS = (
    "or|and|but|is|was|because|since|appears|seems|looks|fits|best|[wc]ould|should|must|may|might"
)
_ARTICLE = re.compile(rf"(?:^|[.!?:]\s+)\W*A (?!(?:{_VERBS})\b)[a-z]|I (?!(?:or|is)\b)[a-z]", re.M)


class Choice(TargetGrader):
    """1 if the answer picks the right letter of a multiple-choice question, and no other."""

    type = "choice"

    options: list[str] = Field(
        [],
        max_length=26,
        description="The options' texts, in order. With them, an answer may give the text.",
    )
    target_is: Literal["letter or text", "index from 0", "index from 1"] = "letter or text"

    def check_target(self, target: str) -> None:
        self._target_letter(target)

    def right_answer(self, task: Task) -> str:
        return self._target_letter(self.target(task))

    def compare(self, answer: str, target: str) -> Measurement:
        expected = self._target_letter(target)
        given = self._whole(answer) or self._in_sentence(answer, max(expected, "J"))
        verdict = "is right" if given == expected else f"is not the target, {expected}"
        return measured(given == expected, f"{given} {verdict}.", given)

    @property
    def _letters(self) -> str:
        return ascii_uppercase[: len(self.options) or None]

    def _target_letter(self, target: str) -> str:
        if self.target_is == "letter or text":
            label = _LABEL.match(target)
            letter = self._whole(target) or (label[1].upper() if label else None)
        else:
            indexes = enumerate(self._letters, int(self.target_is[-1]))
            letter = next((letter for index, letter in indexes if str(index) == target), None)
        if not letter or letter not in self._letters:
            raise CannotGrade(f"The target {quoted(target)} is no option's {self.target_is}.")
        return letter

    def _whole(self, text: str) -> str | None:
        """The option that `text` is, with nothing else: its letter, or its text."""
        if (alone := _ALONE.fullmatch(text)) and alone[1].upper() in self._letters:
            return alone[1].upper()
        for plain in (str.strip, lambda text: normal_text(text).strip("*\"' ").rstrip(".")):
            for letter, option in zip(self._letters, self.options, strict=False):
                if plain(option) == plain(text):
                    return letter
        return None

    def _in_sentence(self, text: str, last: str) -> str:
        """Letters decide. Where there are none, the options' texts do."""
        letters = self._letters if self.options else self._letters.partition(last)[0] + last
        stated = list(_STATED.finditer(text))  # the last "the answer is B" is the slot
        if stated and not is_hedged(text, *stated[-1].span(1)):
            text = f"{stated[-1][1]}){stated[-1][2]}"
        masked, worded = self._without_options(text)
        picks = [pick for pick in _letters_in(masked) if pick[0] in letters] or worded
        if not picks:
            raise NoAnswer(f"{quoted(text)} picks no option.")
        if len(picked := sorted({letter for letter, _, _ in picks})) > 1:
            raise Unclear(f"The answer names several options: {', '.join(picked)}.")
        if any(is_hedged(text, start, end) for _, start, end in picks):
            raise Unclear(f"{quoted(text)} denies the option that it names.")
        return picked[0]

    def _without_options(self, text: str) -> tuple[str, list[tuple[str, int, int]]]:
        """Blank out the options' texts, so that the C of "Vitamin C" is no pick."""
        found = []
        options = zip(self._letters, map(str.strip, self.options), strict=False)
        for letter, option in sorted(options, key=lambda pair: -len(pair[1])):
            if option and not _ALONE.fullmatch(option):
                pattern = rf"(?<!\w)(?<!\d[.,])(?<!-){re.escape(option)}(?!\w|[.,]\d)"
                for match in list(re.finditer(pattern, text, re.IGNORECASE)):
                    found.append((letter, *match.span()))
                    text = text[: match.start()] + "_" * len(match[0]) + text[match.end() :]
        return text, found


def _letters_in(text: str) -> list[tuple[str, int, int]]:
    """After a label such as "B)", a bare letter is part of the wording: John F. Kennedy."""
    articles = {match.end() - 3 for match in _ARTICLE.finditer(text)}
    label = _LABEL.search(text)
    bare = _LETTER.finditer(text, 0, label.start(1) if label else len(text))
    spans = [match.span() for match in bare if match.start() not in articles]
    if label:
        later = _ANOTHER_LABEL.finditer(text, label.end(1))
        spans += [label.span(1), *(match.span(match.lastindex or 0) for match in later)]
    return [(text[start:end].upper(), start, end) for start, end in spans]
