"""Ways to write a reply that may pass a reward's format, from its graders and the reference."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from environments.common import jsondata
from environments.common.text import make_storable
from environments.reasoning import THINK_TAGS
from rewards.graders.base import Grader, TextGrader
from rewards.graders.text.regex import RegexGrader
from rewards.graders.text.tags import TagsGrader
from rewards.parsing.answer_slots import AnswerSlot

WORDS, SLOT = "\x00", "\ud800"  # no stored text holds either
_parser = import_module("re._parser")
_SHOWN = re.compile(
    r"""["“`']([^"”`'<\n]{1,40})<[\w ]{1,30}>([^"”`'<\n]{0,20})["”`']"""
)  # "A: <n>"
_ASKED_TAG = re.compile(r"<(\w+)>[^<>]{0,80}</\1>")
_QUOTED = re.compile(r"""["“`']([^"”`'\n]{1,40})["”`']""")
_ANY_TAG = re.compile(r"</?([A-Za-z]\w{0,30})>")
_MARKED, _BOXED, _TAGGED = f"#### {SLOT}", f"\\boxed{{{SLOT}}}", f"<answer>{SLOT}</answer>"
_USUAL_ENDINGS = (
    *(_MARKED, _BOXED, _TAGGED),
    f"<answer>\\boxed{{{SLOT}}}</answer>",
    f"Answer: {SLOT}",
    f"Final Answer: {SLOT}",
    f"The answer is {SLOT}",
)
MAX_CLUES = 20  # marks and patterns that are taken from the prompts and from code
_SAMPLES = {"CATEGORY_DIGIT": "0", "CATEGORY_SPACE": " ", "CATEGORY_NOT_WORD": " "}


@dataclass(frozen=True)
class ReplyTemplate:
    """A reply with a place for the answer, and one for words that lead up to it."""

    text: str = f"{WORDS}\n{SLOT}"
    as_json: bool = False  # the slot is a value in a JSON document

    @property
    def is_bare(self) -> bool:
        """Whether it puts nothing around an answer."""
        return self.write("?") == "?"

    def write(self, answer: str, words: str = "") -> str:
        if self.as_json:
            answer = answer if jsondata.is_valid(answer) else jsondata.dump(answer)
        text = self.text if words else self.text.replace(f"{WORDS}\n", "")
        filling = {WORDS: words or "Thinking.", SLOT: answer}
        return re.sub(f"[{WORDS}{SLOT}]", lambda mark: filling[mark[0]], text)


def guess_templates(
    graders: Sequence[Grader], reference: str, answer: str | None, told: str
) -> list[ReplyTemplate]:
    """The likeliest first. Only grading tells which of them pass. `told` is the prompts' text."""
    found = [*_from_reference(reference, answer), *_from_graders(graders), ReplyTemplate()]
    found += [
        ReplyTemplate(f"{WORDS}\n{lead}{SLOT}{end}") for lead, end in _SHOWN.findall(told)[:3]
    ]
    return list(dict.fromkeys(found))


def more_templates(told: str, in_code: Iterable[str]) -> list[ReplyTemplate]:
    """For a function whose format is not known. `in_code` are the texts in its source."""
    clues = [*_QUOTED.findall(told), *in_code]
    found = list(dict.fromkeys(filter(None, map(_ending_from, clues))))[:MAX_CLUES]
    tags = list(dict.fromkeys(_ANY_TAG.findall("\n".join([told, *clues]))))[:4]
    found += [f"<{tag}>{SLOT}</{tag}>" for tag in tags if tag not in THINK_TAGS]
    endings = list(dict.fromkeys([*found, *_USUAL_ENDINGS]))
    texts = [f"{WORDS}\n{ending}" for ending in endings]
    for tag in (tag for tag in tags if tag in THINK_TAGS or tag == "reasoning"):
        texts += [f"<{tag}>{WORDS}</{tag}>\n{ending}" for ending in endings]
    return [*map(ReplyTemplate, texts), ReplyTemplate(f'{{"answer": {SLOT}}}', as_json=True)]


def _ending_from(clue: str) -> str | None:
    """A pattern with a group for the answer, or a mark that the answer may follow."""
    if len(clue) > 200 or make_storable(clue) != clue:
        return None
    with suppress(re.error, ValueError, OverflowError, RecursionError):
        if re.compile(clue).groups:
            written = text_matching(clue)
            around = written.replace(SLOT, "")
            return written if SLOT in written and make_storable(around) == around else None
    mark = clue.strip()
    is_mark = len(mark) > 1 and (mark[-1] in ":=#>*" or mark.lower().endswith("answer is"))
    return f"{mark} {SLOT}" if is_mark and len(mark) <= 40 and "</" not in mark else None


def template_asked_for(told: str) -> ReplyTemplate | None:
    """The tag or box that the prompts show. It is for tasks where no reply is known to pass."""
    if tags := [tag for tag in _ASKED_TAG.findall(told) if tag not in THINK_TAGS]:
        return ReplyTemplate(f"{WORDS}\n<{tags[-1]}>{SLOT}</{tags[-1]}>")
    return ReplyTemplate(f"{WORDS}\n{_BOXED}") if "\\boxed" in told else None


def usual_template_in(told: str) -> ReplyTemplate | None:
    """Only a format that prompts show for no other reason than to ask for it."""
    signs = {"<answer>": _TAGGED, "\\boxed": _BOXED}
    signs |= dict.fromkeys(('"####', "'####", "`####"), _MARKED)
    return next((ReplyTemplate(ending) for sign, ending in signs.items() if sign in told), None)


def _from_reference(reference: str, answer: str | None) -> Iterator[ReplyTemplate]:
    if not answer:
        return
    alone = rf"(?<!\w)(?<!\d[.,]){re.escape(answer)}(?!\w)(?![.,]\d)"
    whole = re.sub(alone, SLOT, reference)
    if SLOT in whole:
        ending = whole[whole.rfind("\n", 0, whole.rindex(SLOT)) + 1 :]
        if ending.count(SLOT) == 1:
            yield ReplyTemplate(f"{WORDS}\n{ending}")
        yield ReplyTemplate(f"{WORDS}\n{whole}")


def _from_graders(graders: Sequence[Grader]) -> Iterator[ReplyTemplate]:
    slots = [g.extract for g in graders if isinstance(g, TextGrader) and g.extract]
    inner = SLOT
    for slot in sorted(dict.fromkeys(slots), key=_depth):
        inner = _around(slot, inner)
    as_json = any(slot.json_path for slot in slots)
    samples = [
        text_matching(g.pattern) for g in graders if isinstance(g, RegexGrader) and not g.extract
    ]
    bodies = [inner, *(each.replace(SLOT, inner) for each in samples if SLOT in each)]
    bodies += [each + inner for each in samples if SLOT not in each]
    if samples:
        bodies.append("\n".join([*(each.replace(SLOT, "x") for each in samples), inner]))
    bodies += [f"{inner}\n{each}" for each in samples if SLOT not in each]
    for body in bodies:
        for tags in (g.tags for g in graders if isinstance(g, TagsGrader)):
            yield ReplyTemplate(_tagged(tags, body), as_json)
        yield ReplyTemplate(f"{WORDS}\n{body}", as_json)


def _depth(slot: AnswerSlot) -> int:
    """A box goes inside a line, and a line inside a tag."""
    if slot.boxed or slot.json_path:
        return 0
    return 2 if slot.tag else 1


def _around(slot: AnswerSlot, inner: str) -> str:
    if slot.after:
        return f"{slot.after.rstrip(' ')} {inner}"
    if slot.tag:
        return f"<{slot.tag}>{inner}</{slot.tag}>"
    if slot.regex:
        written = text_matching(slot.regex)
        return written.replace(SLOT, inner) if SLOT in written else inner
    if slot.boxed:
        return f"\\boxed{{{inner}}}"
    for key in reversed(re.findall(r"[^.\[\]$]+", slot.json_path or "")):
        inner = f"[{inner}]" if key.lstrip("-").isdigit() else f"{{{jsondata.dump(key)}: {inner}}}"
    return inner


def _tagged(tags: Sequence[str], body: str) -> str:
    spoken = [tag for tag in tags if tag not in THINK_TAGS]
    holder = next((tag for tag in spoken if f"<{tag}>" in body), spoken[-1] if spoken else None)

    def block(tag: str) -> str:
        if tag == holder:
            return body if f"<{tag}>" in body else f"<{tag}>{body}</{tag}>"
        return f"<{tag}>{WORDS if tag == tags[0] else 'Nothing to add.'}</{tag}>"

    lead = [WORDS] if tags[0] == holder else []
    return "\n".join([*lead, *map(block, tags), *([] if holder else [body])])


def text_matching(pattern: str) -> str:
    """A short text that the pattern matches. `SLOT` is its first group, or else its last blank."""
    parsed = _parser.parse(pattern)
    *before, last = _sample(parsed, has_group=parsed.state.groups > 1).split(SLOT)
    return "x".join(before) + SLOT + last if before else last


def _sample(nodes: Any, has_group: bool) -> str:
    def one(kind: str, value: Any) -> str:
        if kind in ("LITERAL", "RANGE"):
            return chr(value if kind == "LITERAL" else value[0])
        if kind == "SUBPATTERN":
            return SLOT if value[0] == 1 else _sample(value[3], has_group)
        if kind == "IN":
            return "x" if str(value[0][0]) == "NEGATE" else _sample(value[:1], has_group)
        if kind == "BRANCH":
            return _sample(value[1][0], has_group)
        if kind.endswith("_REPEAT"):
            least, most, inner = value
            once = _sample(inner, has_group)
            is_blank = most > 100 and once.isalnum() and not has_group
            if is_blank:
                return SLOT
            return once if SLOT in once else once * min(least, 1000)
        if kind == "CATEGORY":
            return _SAMPLES.get(str(value), "x")
        return "x" if kind in ("ANY", "NOT_LITERAL") else ""

    return "".join(one(str(kind), value)[:10_000] for kind, value in nodes)
