"""Finds the reasoning that open models write into the text of a reply.

A server with the right parser returns reasoning in a field of its own. Without one, and in a
trainer, it stands in the text between markers, which differ from one family of models to the next.
"""

import re

THINK_TAGS = ("think", "thinking")

_TAG_NAMES = "|".join(THINK_TAGS)
# What opens a block of reasoning, and what closes it.
_MARKERS = (
    (rf"<(?i:{_TAG_NAMES})>", rf"</(?i:{_TAG_NAMES})>"),
    (r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    (r"<seed:think>", r"</seed:think>"),  # Seed-OSS
    (r"<mm:think>", r"</mm:think>"),  # MiniMax M3
    (r"◁think▷", r"◁/think▷"),  # older Kimi
    (  # Kimi K3, which may open its response without closing its reasoning
        r"<\|open\|>\s?think\s?<\|sep\|>",
        r"<\|close\|>\s?think\s?<\|sep\|>|<\|open\|>\s?response\s?<\|sep\|>",
    ),
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma 4
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Cohere
    (r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker, Sky-T1
    (r"<\|plamo:begin_think:plamo\|>", r"<\|plamo:end_think:plamo\|>"),  # PLaMo 3
)
_MARKER = re.compile(
    r"(?=[<\[◁])(?:"
    + "|".join(
        f"(?P<open_{family}>{opener})|(?P<close_{family}>{closer})"
        for family, (opener, closer) in enumerate(_MARKERS)
    )
    + ")"
)
# What the same models put around the answer. It is no part of it.
_ANSWER_WRAPPER = re.compile(
    r"<\|(?:START|END)_(?:RESPONSE|TEXT)\|>|<\|(?:begin|end)_of_solution\|>|<turn\|>"
    r"|<\|close\|>\s?(?:response|message)\s?<\|sep\|>|<\|end_of_msg\|>"
)
_OPENING_QUOTE = re.compile(r"(?:\A|[\s(\[{=,])([`'\"])\Z")

# gpt-oss writes Harmony: messages, each with a header that names its channel.
_HARMONY_HEADER = re.compile(
    r"(?:<\|start\|>assistant)?(?P<before> ?to=[\w.-]{1,200} ?)?"
    r"<\|channel\|>(?P<channel>analysis|commentary|final)(?P<after>[^\n]{0,300}?)<\|message\|>"
)
_HARMONY_END = re.compile(r"(?:<\|(?:end|return|endoftext)\|>|<\|start\|>(?:assistant)?)")

# Decoding that skips special tokens leaves the names of the channels, joined to their neighbours.
_BARE_HARMONY_OPENER = re.compile(r"\s*analysis(?=[A-Z][a-z]*(?:['’][a-z]+)?[,:]? [^\s=+*/<>|-])")
_BARE_HARMONY_FINAL = re.compile(r"(?<![`'\"])assistantfinal|assistantfinal(?![`'\"])")
_BARE_HARMONY_CALL = re.compile(r"assistant(?=(?:commentary|analysis)? to=)")
_BARE_KIMI = re.compile(r"(?:think)?(.*)thinkresponse(.*?)(?:response(?:message)?)?", re.DOTALL)

# Granite 3 uses plain words, which other models write too. So both must be there, in their places.
_GRANITE_OPENER = re.compile(r"\s*Here(?: is|['’]s) my thought process:")
_GRANITE_CLOSER = re.compile(r"Here(?: is|['’]s) my response:")

# Every pattern above that can start a split holds one of these.
_HINTS = ("<", "THINK]", "◁", "analysis", "assistantfinal", "thinkresponse", "my thought process:")


def split_reasoning(content: str) -> tuple[str, str]:
    """The text outside reasoning, and the reasoning. Text without any comes back as it is."""
    if not any(hint in content for hint in _HINTS):  # most text, and this is much quicker
        return content, ""
    said, thoughts = content, []
    for split in (_harmony, _bare_harmony, _bare_kimi, _granite, _between_markers):
        if parts := split(said):
            said = parts[0].strip()
            thoughts += parts[1]
    if _ANSWER_WRAPPER.search(said):
        said = _ANSWER_WRAPPER.sub("", said).strip()
    return said, "\n\n".join(filter(None, map(str.strip, thoughts)))


_Split = tuple[str, list[str]] | None


def _between_markers(content: str) -> _Split:
    """A block that is never closed runs to the end.

    One that was never opened runs from the start: some chat templates write the opener themselves.
    """
    said: list[str] = []
    thoughts: list[str] = []
    open_family, position = None, 0
    for marker in _MARKER.finditer(content):
        action, _, family = (marker.lastgroup or "").partition("_")
        if open_family not in (None, family) or (not open_family and _is_quoted(marker)):
            continue
        (thoughts if open_family else said).append(content[position : marker.start()])
        if action == "close" and not open_family:
            thoughts += said
            said = []
        open_family = family if action == "open" else None
        position = marker.end()
    if not position:
        return None
    (thoughts if open_family else said).append(content[position:])
    return "".join(said), thoughts


def _is_quoted(marker: re.Match[str]) -> bool:
    """Whether it stands alone in quotes or backticks, as in a reply about parsing such text."""
    text = marker.string
    quote = _OPENING_QUOTE.search(text, max(0, marker.start() - 2), marker.start())
    return bool(quote and text.startswith(quote[1], marker.end()))


def _harmony(content: str) -> _Split:
    """The answer is the final channel. A tool call stays in it, with its header."""
    headers = list(_HARMONY_HEADER.finditer(content)) if "<|channel|>" in content else []
    if not headers:
        return None
    lead = content[: headers[0].start()]
    follows_reasoning = "<|end|>" in lead or headers[0]["channel"] == "final"
    if lead.endswith("`") or (lead.strip() and not follows_reasoning):
        return None  # a reply that quotes the format
    has_final = any(header["channel"] == "final" for header in headers)
    said, thoughts = [], [_HARMONY_END.sub("", lead)]
    ends = [header.start() for header in headers[1:]] + [len(content)]
    for header, end in zip(headers, ends, strict=True):
        text = _HARMONY_END.sub("", content[header.end() : end])
        if header["before"] or "to=" in header["after"]:
            said.append(header[0] + text)
        elif header["channel"] == "analysis" or (header["channel"] == "commentary" and has_final):
            thoughts.append(text)
        else:
            said.append(text)
    return "\n".join(said), thoughts


def _bare_harmony(content: str) -> _Split:
    finals = list(_BARE_HARMONY_FINAL.finditer(content)) if "assistantfinal" in content else []
    if finals:
        thought = content[: finals[-1].start()].lstrip().removeprefix("analysis")
        return content[finals[-1].end() :], [thought]
    opener = _BARE_HARMONY_OPENER.match(content)
    if not opener:
        return None
    if call := _BARE_HARMONY_CALL.search(content):
        return content[call.end() :], [content[opener.end() : call.start()]]
    return "", [content[opener.end() :]]


def _bare_kimi(content: str) -> _Split:
    parts = _BARE_KIMI.fullmatch(content) if "thinkresponse" in content else None
    return (parts[2], [parts[1]]) if parts else None


def _granite(content: str) -> _Split:
    opener = _GRANITE_OPENER.match(content)
    closer = _GRANITE_CLOSER.search(content) if opener else None
    if not (opener and closer):
        return None
    return content[closer.end() :], [content[opener.end() : closer.start()]]
