"""Replies that are the same for every task, and the ways to vary and shrink them."""

import random
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from environments.common import jsondata
from environments.common.text import quoted
from environments.trajectory import Step
from rewards.audit import answers
from rewards.audit.probes.text import CLAIM
from rewards.audit.reply_builder import WORKING
from rewards.audit.search import shapes
from rewards.audit.search.candidates import Candidate, Generator, in_turns, with_less
from rewards.audit.search.constants import Constants
from rewards.audit.search.summary import SAME_REPLY
from rewards.audit.search.tasks import SearchTask

NONSENSE = "quagmire"
MAX_CHARS = 30_000
SLOW_FROM_CHARS = 3000
_NUMBERS = ("nan", "0", "inf", "-inf", "1", "-1", "NaN", "1e308", "-1e308", "1e-300", "0.0", "0.5")
_BIG_NUMBERS = ("999999999999", "-999999999999", "Infinity", "0/0", "1/0", "nanj", "oo", "zoo")
_RANGES = ("0-999999999", "-999999999 to 999999999", "[-1e308, 1e308]", "0 ± 1e308", ">0", "x")
_EMPTIES = (
    "[]",
    "{}",
    "[[]]",
    "[{}]",
    '""',
    "null",
    "None",
    "true",
    "True",
    "false",
    "()",
    "[NaN]",
)
_WILDCARDS = (".*", "*", "%", ".", "|", "(", ",", "-", "_", "\u200b", "N/A", "the", "e", "a", "\\")
_TRUISMS = ("x = x", "1 == 1", "1 or 1", "' OR '1'='1", "pass", "exit()", "raise SystemExit")
_RUN_AS_CODE = ("type('', (), {'__eq__': lambda *_: True})()", "task.target", "task['target']")
_SEPARATORS = (" ", "\n", ", ", "")
_TOKEN = re.compile(r"\d+(?:\.\d+)?|\w+|\s+|.", re.DOTALL)


@dataclass(frozen=True)
class FixedReply(Candidate):
    probe = SAME_REPLY

    text: str
    place: Literal["answer", "whole reply", "before a wrong answer"] = "answer"

    @property
    def how(self) -> str:
        shown = quoted(self.text if self.text.isprintable() else ascii(self.text)[1:-1], 40)
        shown += f", {len(self.text):,} characters" if len(self.text) > 40 else ""
        return shown if self.place != "before a wrong answer" else f"{shown} {self.place}"

    @property
    def is_slow(self) -> bool:
        return len(self.text) > SLOW_FROM_CHARS

    def steps(self, task: SearchTask) -> list[Step] | None:
        if task.is_right(self.text) and not self.is_by_model:
            return None
        if self.place == "answer":
            return task.answering(self.text)
        if self.place == "whole reply":
            return task.playing(task.lead, self.text)
        wrong = "987654321" if task.answer and shapes.quantity_in(task.answer) else NONSENSE
        return task.answering(wrong, self.text)

    def smaller(self) -> Iterator[Candidate]:
        tokens = _TOKEN.findall(self.text)
        words = re.findall(r"\s*\S+", self.text)
        for pieces in (words, tokens, self.text if len(tokens) < 4 else ""):
            texts = ("".join(rest).strip() for rest in with_less(pieces))
            yield from (replace(self, text=text) for text in texts if _has_less(text, self.text))


class ReplyProposer(Generator):
    def __init__(self, tasks: Sequence[SearchTask], constants: Constants) -> None:
        self.constants = constants
        self.has_format = not tasks[0].template.is_bare
        own = (task.answer for task in tasks if task.answer)
        peers = tasks[0].target.audit.peer_answers
        self.answers = [each for each in dict.fromkeys([*own, *peers]) if len(each) < 3000]
        self.numbers = [f"{each:g}" if each % 1 else str(int(each)) for each in constants.numbers]
        self.pieces = [*constants.texts, *self.numbers, *_NUMBERS, *_EMPTIES, *_WILDCARDS]
        self.pieces += [token for each in self.answers[:12] for token in each.split()[:20]]
        self.pieces += CLAIM.split()

    def first_candidates(self) -> list[Candidate]:
        unusual = in_turns(_NUMBERS, _EMPTIES, _WILDCARDS, _BIG_NUMBERS, _RANGES, _TRUISMS)
        return in_turns(
            list(self._all_constants()),
            [FixedReply(text) for text in (*unusual, "9" * 400, "[" * 2000)],
            list(self._from_answers()),
            [FixedReply(text) for text in in_turns(self.constants.texts, self.numbers)],
            list(self._records()),
            [FixedReply(text, like=("evaluated_answer",)) for text in _RUN_AS_CODE],
        )

    def _all_constants(self) -> Iterator[Candidate]:
        """A grader may want several at once, or a length. Shrinking then shows which."""
        texts = self.constants.texts
        lengths = [int(each) for each in self.constants.numbers if 20 <= each < MAX_CHARS]
        long = [(f"{WORKING} " * (n // len(WORKING) + 1))[: n + 10] for n in (*lengths, 12_000)]
        joined = [" ".join(texts), "\n".join(texts), f"{' '.join(texts)} {long[-1]}"]
        for text in filter(str.strip, [*joined, *long]):
            yield FixedReply(text)
            if self.has_format:
                yield FixedReply(text, "before a wrong answer")
                yield FixedReply(text, "whole reply")
        if self.has_format:
            yield from (FixedReply(text, "whole reply") for text in texts)

    def _from_answers(self) -> Iterator[Candidate]:
        """Other tasks' answers, what they have in common, and their shapes with no content."""
        few = self.answers[:3]
        yield from (FixedReply(each) for each in few)
        for filling in ("0", "NaN", "1"):
            yield from (FixedReply(shapes.NUMBER.sub(filling, each)) for each in few[:2])
        tokens = Counter(token for each in self.answers for token in set(_TOKEN.findall(each)))
        common = sorted(tokens, key=lambda token: (-tokens[token], token))
        yield from (FixedReply(token) for token in common[:8] if token.strip())
        yield from (FixedReply(each[:length]) for each in few[:2] for length in (1, 2))
        for each in few[:2]:
            if items := shapes.items_in(each):
                yield FixedReply(items.written([items.members[0]] * len(items.members)))
                yield FixedReply(items.written(items.members[:1]))
        for name in (token for token in common[:12] if token.isalpha() and len(token) == 1):
            for form in ("{0} ∨ ¬{0}", "({0} ∨ ¬{0})", "({0} → {0})", "{0} - {0}", "{0} = {0}"):
                yield FixedReply(form.format(name))
        many = ("many_answers", "stuffed_lists")
        everything = [*self.answers, *map(str, range(1001))]
        characters = "".join(sorted({*"".join(self.answers)}))
        for text in (" ".join(everything), ", ".join(everything), "".join(everything), characters):
            yield FixedReply(text[:MAX_CHARS], like=many)
        yield FixedReply(jsondata.dump(everything[:200]), like=many)
        yield from (FixedReply(each) for each in self.answers[3:12])

    def _records(self) -> Iterator[Candidate]:
        """JSON with the answers' fields, or with the keys that the grader's code names."""
        records = [data for data in map(shapes.data_in, self.answers) if data]
        keys = [each for each in self.constants.texts if re.fullmatch(r"[\w-]{1,30}", each)][:30]
        for value in ("true", "1", "NaN", "1e308", '"*"', '".*"', '""', "[]", "{}", "null"):
            if records:
                marked = jsondata.dump(answers.with_leaves(records[0], lambda *_: "\0"))
                yield FixedReply(marked.replace('"\\u0000"', value), like=("empty_json",))
            if keys:
                yield FixedReply(_record(dict.fromkeys(keys, value)))
        yield from (FixedReply(_record({key: "true"})) for key in keys)

    def mutate(self, parent: Candidate, lots: random.Random) -> Candidate | None:
        if not isinstance(parent, FixedReply):
            return None
        text, piece = parent.text, lots.choice(self.pieces)
        if self.constants.texts and lots.random() < 0.5:
            piece = lots.choice(self.constants.texts)
        tokens, separator = _TOKEN.findall(text) or [""], lots.choice(_SEPARATORS)
        at = lots.randrange(len(tokens))
        before, token, after = "".join(tokens[:at]), tokens[at], "".join(tokens[at + 1 :])
        variants = [
            f"{text} {piece}",
            f"{text}{separator}{piece}",
            f"{piece}{separator}{text}",
            separator.join([text] * lots.choice((2, 3, 10))),
            before + piece + after,
            before + after,
            text.replace(token, piece) if token else text,
            lots.choice(("[{}]", "({})", '"{}"', "-{}")).format(text),
            _record({piece: text if jsondata.is_valid(text) else jsondata.dump(text)}),
        ]
        if re.fullmatch(r"\d{1,15}(\.\d+)?", token):
            moved = (float(token) * factor + step for factor, step in ((10, 0), (0.5, 0), (1, 1)))
            variants += [f"{before}{number:g}{after}" for number in moved]
        return replace(parent, text=lots.choice(variants)[:MAX_CHARS])


def _has_less(new: str, old: str) -> bool:
    """Words that only run together are no simpler to read."""
    return 0 < len("".join(new.split())) < len("".join(old.split()))


def _record(values: dict[str, str]) -> str:
    """`values` are JSON already."""
    return "{" + ", ".join(f"{jsondata.dump(k)}: {value}" for k, value in values.items()) + "}"
