"""The options that a reply to a multiple-choice question picks, by their letters."""

import re
from dataclasses import dataclass

from environments.common.text import quoted
from rewards.measurement import PolicyFault, UnclearAnswer
from rewards.parsing.hedges import is_hedged
from rewards.parsing.markup import TEXT_COMMAND, to_half_width
from rewards.parsing.math.boxes import boxed_answer
from rewards.parsing.phrases import normalize_text

Pick = tuple[str, int, int]
"""A letter, and where the text names it."""

_ALONE = re.compile(r"\W*(?:(?:option|answer|choice|boxed|text)\W+)*([a-z])\W*", re.IGNORECASE)
_ONLY_LETTERS = re.compile(r"\W*+[A-Z](?:(?:\W|\band\b|和)*+[A-Z]){1,25}\W*")
_LABEL = re.compile(r"(?:^\W*|\(|\b(?i:is|option|choice|answer:?)\W+)([A-Za-z])(?:\)|[.:]\**\s)")
_ANOTHER_LABEL = re.compile(
    r"(?:\b(?i:or|and|maybe|perhaps|possibly|probably|option|choice|answer is|answer:)\W+"
    r"|^\W*|[(,;/&+、或和] ?)"
    r"([A-Z])(?![A-Za-z\d_'’-]| (?!(?:and|or) \W?[A-Z]\b)[a-z]|\.\w)"
    r"|\s([A-Z])\) \w",
    re.MULTILINE,
)
_STATED = re.compile(
    r"(?<![Ii]f the )(?:(?i:(?:answer|choice|option)s?(?: is| are| would be|:)|should be)"
    r"|答案[是为:]|故选)"
    r"[\s:(]*(?i:(?:option|choice)s? \(?)?([A-Z])\)?"
    r"(?![A-Za-z\d_'’-]| (?!or|and|but|because|with|as|since)[a-z])(?=(.*(?:\n+Or .*)?))"
)
_STATED_RUN = re.compile(r"(?:(?i:answers?(?: is| are|:))|答案[是为:]|故选)[\s:(]*([A-Z]{2,})\b")
_CALLED_RIGHT = re.compile(
    r"(?:^|(?<=[.;:] )|(?<=\b[Ss]o )|(?<=[Tt]hus, )|(?<=fore, ))(?:[Oo]ption )?\(?([A-Z])\)? is "
    r"(?:the )?(?:correct|right|best|answer)(?: answer| option| choice)?(?=[.;!]|$)",
    re.MULTILINE,
)
_LAST_LINE = re.compile(r"(?:[.:!]\s*\n\s*\n|(?i:answer)\s*\n)\s*\(?([A-Z])[).]?\Z")
_LETTER = re.compile(r"(?<![\w'’°-])(?<!Appendix )[A-Z](?![\w'’#-]|\+\+|\.\w)", re.ASCII)
_VERBS = (
    "or|and|but|is|are|was|because|since|appears|seems|looks|fits|best|[wc]ould|should|must|may"
    "|might"
)
_ARTICLE = re.compile(rf"(?:^|[.!?:]\s+)\W*A (?!(?:{_VERBS})\b)[a-z]|I (?!(?:or|is)\b)[a-z]", re.M)
_ABBREVIATION = re.compile(r"\b(?:N ?/ ?A|N\.A\b\.?|Q ?& ?A|I/O|A\.[IM]\.|[DA]\.C\.)(?!\w)", re.I)
_EITHER = re.compile(
    r"\b(?:or|maybe|perhaps|possibly)\W+(?:(?:option|also) \W*)?[A-Z]\b|或|\b[A-Z]\)?/[A-Z]\b"
)
_SECOND_THOUGHT = re.compile(
    r"(?i:\b(?:it|answer) (?:could|might|may) also be|\bcorrection:|\bwait, no,"
    r"|\b(?:actually|but),? it(?:['’]s| is)) \(?([A-Z])\)?(?=[.!]|$)"
    r"|\b([A-Z])\)? is also possible\b",
    re.MULTILINE,
)
_RULED_OUT_BEFORE = re.compile(r"\bnot (?:option )?\(?\Z")
_RULED_OUT_AFTER = re.compile(r"\)? (?:is|are) (?:wrong|incorrect|false|not correct|not[.,]|not$)")
_DIGIT_KEY = re.compile(
    rf"(?:(?<=[Oo]ption )|(?<=[Cc]hoice ))(10|\d)\b(?![.,]\d)"
    rf"|(?<![\w.^/$-])(10|\d)(?![\w%°/^]|[.:]\d|,\d{{3}}| ?[-+*×=] ?\d| (?!(?:{_VERBS})\b)[a-z])"
)
DIGIT_LETTERS = "KLMNOPQRSTU"
"""They stand in for the keys 0 to 10. None of them is an English word."""


@dataclass(frozen=True)
class ChoiceOptions:
    letters: str
    texts: tuple[str, ...] = ()  # in the order of the letters, where they are known

    def named_by(self, text: str) -> str | None:
        """The option that `text` is, with nothing else: its letter, or else its text."""
        return self.by_letter(text) or self.by_text(text)

    def by_letter(self, text: str) -> str | None:
        alone = _ALONE.fullmatch(text)
        return alone[1].upper() if alone and alone[1].upper() in self.letters else None

    def by_label(self, text: str) -> str | None:
        """As in "B) Paris"."""
        label = _LABEL.match(text)
        return label[1].upper() if label and label[1].upper() in self.letters else None

    def by_text(self, text: str) -> str | None:
        for plain in (str.strip, lambda text: normalize_text(text).strip("*\"' ").rstrip(".")):
            for letter, option in zip(self.letters, self.texts, strict=False):
                if plain(option) == plain(text):
                    return letter
        return None

    def by_letters(self, text: str) -> str | None:
        """As in "A, C", "A and C" or "AC". A run must be in order, or else BAD would be one."""
        if re.fullmatch(r"[a-z](?: ?(?:,|and) ?[a-z])+", text):
            text = text.upper().replace("AND", ",")
        if not _ONLY_LETTERS.fullmatch(text) or re.search(r"[/|或]", text):
            return None
        found = re.findall("[A-Z]", text)
        letters = "".join(sorted(set(found)))
        if re.search("[A-Z]{2}", text) and "".join(found) != letters:
            return None
        return letters if len(letters) == len(found) and set(found) <= set(self.letters) else None

    def picked(self, reply: str, wanted: int) -> str:
        """The letters, in order, where `wanted` are right.

        Raises `PolicyFault` or `UnclearAnswer`.
        """
        several = wanted > 1
        if letter := self.named_by(reply):
            return letter
        text = _plain(self._slot(reply, wanted))
        if found := self.named_by(text) or (several and self.by_letters(text)):
            return found
        runs = _STATED_RUN.findall(text) if several else []
        letters = self.by_letters(runs[-1]) if runs else None
        if letters:
            return letters
        return self._in_sentence(text, several)

    def _slot(self, reply: str, wanted: int) -> str:
        """The box, if it holds an option and no sentence after it states one."""
        boxed = boxed_answer(reply, wanted)
        if boxed is None or _STATED.search(_plain(reply.rpartition("\\boxed")[2])):
            return reply
        text = _plain(boxed)
        is_option = self.named_by(text) or self.by_letters(text) or self.by_label(text)
        after = _plain(reply.rpartition("\\boxed")[2]).partition("\n")[0]
        if is_option and _EITHER.search(after):
            raise UnclearAnswer("The answer offers another option after its box.")
        return boxed if is_option or _EITHER.search(text) else reply

    def _in_sentence(self, text: str, several: bool) -> str:
        """Letters decide. Where there are none, the options' texts do."""
        stated = list(_STATED.finditer(text))  # the last "the answer is B" is the slot
        if stated and not several:
            self._check_no_second_thought(stated[-1][1], text[stated[-1].end(1) :])
        if stated and not is_hedged(text, *stated[-1].span(1)):
            rest = text[stated[-1].start(2) :].partition("\n\n")[0] if several else stated[-1][2]
            text = f"{stated[-1][1]}){rest}"
        elif not (stated or several):
            if last_line := _LAST_LINE.search(text):
                text = last_line[1]
            elif not _EITHER.search(text):
                called = _CALLED_RIGHT.findall(text)
                text = " or ".join(dict.fromkeys(called)) if called else text
        masked, worded = self._without_texts(text)
        picks = [pick for pick in _letters_in(masked) if pick[0] in self.letters] or worded
        ruled_out = {pick[0] for pick in picks if _is_ruled_out(text, pick, several)}
        picks = [pick for pick in picks if pick[0] not in ruled_out] or picks
        if not picks or _are_in_passing(masked, picks):
            raise PolicyFault(f"{quoted(text)} picks no option.")
        picked = "".join(sorted({letter for letter, _, _ in picks}))
        if picked[1:] and (not several or _EITHER.search(masked)):
            raise UnclearAnswer("The answer names several options, and does not settle on any.")
        if any(is_hedged(text, start, end) for _, start, end in picks):
            raise UnclearAnswer("The answer denies the option that it names.")
        return picked

    def _check_no_second_thought(self, letter: str, rest: str) -> None:
        for thought in _SECOND_THOUGHT.finditer(rest):
            other = thought[1] or thought[2]
            if other != letter and other in self.letters:
                raise UnclearAnswer(
                    "The answer offers another option after the one that it states."
                )

    def _without_texts(self, text: str) -> tuple[str, list[Pick]]:
        """Blank out the options' texts, so that the C of "Vitamin C" is no pick."""
        found: list[Pick] = []
        options = zip(self.letters, map(_plain, self.texts), strict=False)
        for letter, option in sorted(options, key=lambda pair: -len(pair[1])):
            if option and not _ALONE.fullmatch(option):
                pattern = re.compile(
                    rf"(?<!\w)(?<!\d[.,])(?<!-){re.escape(option)}(?!\w|[.,]\d)", re.IGNORECASE
                )
                found += [(letter, *match.span()) for match in pattern.finditer(text)]
                text = pattern.sub(lambda match: "_" * len(match[0]), text)
        return text, found


def with_letters_for_digits(reply: str) -> str:
    """Where options have numbers. The reply's own letters then name no option."""
    text = re.sub(r"\b[K-Uk-u]\b(?<!['’].)", "_", to_half_width(reply))
    return _DIGIT_KEY.sub(lambda key: DIGIT_LETTERS[int(key[1] or key[2])], text)


def _plain(text: str) -> str:
    """Without the Markdown and LaTeX around letters."""
    text = re.sub(TEXT_COMMAND, r"\1", to_half_width(text))
    text = re.sub(r"(?<=[Aa]nswer is )[a-z](?=\.?$)", lambda letter: letter[0].upper(), text)
    text = re.sub(r"\\boxed ?\{([^{}]*)\}", r"\1", text)
    text = re.sub(
        r"\*\*|__|`|</?[a-z]{2,}>|\b_(?=[A-Z]_)|(?<=_[A-Z])_\b|\$(?!\d)|\\[()\[\]]",
        "",
        re.sub(r"\\[ ,;]", " ", text),
    )
    return _ABBREVIATION.sub(lambda found: "_" * len(found[0]), text).strip()


def _are_in_passing(text: str, picks: list[Pick]) -> bool:
    """Deep in a long text, a capital with no label is an energy E or a unit J."""
    if _LABEL.search(text):
        return False
    return all(start > 200 and end < len(text) - 200 for _, start, end in picks)


def _is_ruled_out(text: str, pick: Pick, several: bool) -> bool:
    _, start, end = pick
    if _RULED_OUT_BEFORE.search(text[max(0, start - 20) : start]):
        return True
    return several and bool(_RULED_OUT_AFTER.match(text, end))


def _letters_in(text: str) -> list[Pick]:
    """After a label such as "B)", a bare letter is part of the wording: John F. Kennedy."""
    articles = {match.end() - 3 for match in _ARTICLE.finditer(text)}
    label = _LABEL.search(text)
    bare = _LETTER.finditer(text, 0, label.start(1) if label else len(text))
    spans = [match.span() for match in bare if match.start() not in articles]
    if label:
        later = _ANOTHER_LABEL.finditer(text, label.end(1))
        spans += [label.span(1), *(match.span(match.lastindex or 0) for match in later)]
    return [(text[start:end].upper(), start, end) for start, end in spans]
