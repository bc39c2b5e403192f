"""One spelling for the many ways to write the same mathematics, and its brackets."""

import re
import unicodedata

from rewards.parsing.markup import strip_markup

EMPTY_SET = r"\emptyset"
ALL_REALS = r"(-\infty,\infty)"

_SYMBOLS = str.maketrans(
    {
        symbol: f"\\{name} "
        for name, symbols in {
            "infty": "∞", "cup": "∪", "cap": "∩", "le": "≤⩽≦", "ge": "≥⩾≧", "ne": "≠",
            "in": "∈", "pm": "±", "mp": "∓", "approx": "≈", "times": "×", "cdot": "·⋅",
            "div": "÷", "pi": "π", "theta": "θ", "alpha": "α", "beta": "β", "lambda": "λ",
            "emptyset": "∅", "forall": "∀", "angle": "∠", "setminus": "∖", "mathbb{R}": "ℝ",
            "mathbb{Z}": "ℤ", "langle": "⟨", "rangle": "⟩",
        }.items()
        for symbol in symbols
    }
    | {"、": ",", "。": ".", "或": " or ", "和": " and "}
)  # fmt: skip
_FUNCTIONS = "(?:arc)?(?:sin|cos|tan|cot|sec|csc)h?|log|ln|exp"
_TEXT = r"\\(?:text(?:rm|bf|it|normal)?|mathrm|mbox|operatorname) ?"
_BALANCED = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*"
_END = r"(?![A-Za-z])"
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in {
        r"\s+": " ",
        r"\\(?:left|right)\.": "",
        r"^.*\\(?:Rightarrow|Longrightarrow|implies|therefore)": "",
        r"\\(?:text)?color\{\w+\}|\\(?:[lL]arge|[hH]uge|small)\b|\\underline(?=\{)": "",
        r"^ ?\{([^{},\\]+)\}$": r"\1",
        rf"^{_TEXT}\{{ ?(?:(?:[Tt]he )?(?:final )?answer is|about|approximately|Rs\.?) ?\}}": "",
        r"\\lbrack": "[",
        r"\\rbrack": "]",
        r"(?<=[)\]])\^\{?(?:T|\\top)\}?$": "",
        r"\\(frac|binom) ?(\d) ?(\d)": r"\\\1{\2}{\3}",
        r"\\log_(\d) (\d+)": r"\\log_{\1}(\2)",
        r"(?<=\d) ?\\q?quad ?(?=-?\d)": ", ",
        rf"\\(?:left|right|middle|[bB]igg?[lr]?|displaystyle|textstyle){_END} ?": "",
        rf"\\(?:mathbf|boldsymbol|bm|mathit) ?\{{({_BALANCED})\}}(?<!\{{[A-Za-z]\}})": r"\1",
        r"^\\begin\{(?:cases|aligned|align\*?|gathered)\}(.*)\\end\{\w+\*?\}$": r"\1",
        r"& ?=": "=",
        r"(?<=[\w})]) ?\\q?quad ?(?=[A-Za-z](?:_\w)? ?=)": ", ",
        r"\\q?quad": " ",
        r"\+/-": r"\\pm ",
        r"\\colon": ":",
        r"(?<![\d.,])(\d+) (\d+)/(\d+)(?![\d.])": r"\1\\frac{\2}{\3}",
        r"\\log_(?:e|\{e\})": r"\\ln ",
        r"\{([^{}]+)\\choose([^{}]+)\}": r"\\binom{\1}{\2}",
        r"(?<=\S) ?\( ?(?:\\approx ?([-\d.]+ ?%?)|(?<= \()([-\d.]+ ?%)) ?\)$": r" \\approx \1\2",
        rf"\\(?:[dtcs]|nice)frac{_END}": r"\\frac",
        rf"\\[dt]binom{_END}": r"\\binom",
        rf"\\([lg])eq(?:slant|q)?{_END}": r"\\\1e",
        r"<=": r"\\le ",
        r">=": r"\\ge ",
        rf"\\neq{_END}|\\not ?=": r"\\ne ",
        rf"\\lt{_END}": "<",
        rf"\\gt{_END}": ">",
        rf"\\(?:[lr]?vert|mid){_END}": "|",
        r"\\lbrace": r"\\{",
        r"\\rbrace": r"\\}",
        r"\\backslash": r"\\setminus",
        rf"\\ell{_END}": "l",
        rf"\\(?:lor|vee){_END}": " or ",
        rf"\\(?:land|wedge){_END}": " and ",
        r"\\varnothing|\\\{ ?\\\}|^\{ ?\}$": r"\\emptyset",
        r"(?<![\\A-Za-z])(?:infinity|inf|oo)\b": r"\\infty",
        rf"{_TEXT}\{{ ?({_FUNCTIONS}) ?\}}": r"\\\1 ",
        rf"(?<![\\A-Za-z{{])({_FUNCTIONS})(?= ?\(| [a-z\d]\b)": r"\\\1",
        rf"{_TEXT}\{{ ?(,?) ?(and|or) ?\}}": r"\1 \2 ",
        rf"{_TEXT}\{{ ?([,;]) ?\}}": r"\1 ",
        rf"^(?:{_TEXT}\{{ ?only ?\}}|only )|(?:{_TEXT}\{{ ?only ?\}}| only)$": "",
        rf"^{_TEXT}\{{ ?([(\[]?-?[$€£]?\d[^{{}}]*)\}}$": r"\1",  # a number, all in \text{}
        rf"(?<=\d)(?:\^\{{?)?(?:{_TEXT}\{{)?(?:st|nd|rd|th)\b\}}{{0,2}}": "",
        r"(?<![\w.])(\d+(?:\.\d+)?)[eE]\+?(-?\d+)\b": r"\1\\times 10^{\2}",
        r"\\mathrm\{([ie])\}": r" \1",
        r"\}/\\(?:text|mathrm)\{(?=[a-z]+\}$)": "/",  # \text{m}/\text{s}
        r"\{([^{}]+)\\over(?![a-z])([^{}]+)\}": r"\\frac{\1}{\2}",
        r"^([^{}]+)\\over(?![a-z])([^{}]+)$": r"\\frac{\1}{\2}",
        r"(?:(?<![\\A-Za-z])sqrt|√) ?\(((?:[^()]|\([^()]*\))*)\)": r"\\sqrt{\1}",
        r"√ ?(\d+(?:\.\d+)?|[A-Za-z])": r"\\sqrt{\1}",
        r"√": r"\\sqrt",
        r"∛ ?(\d+)": r"\\sqrt[3]{\1}",
        r"\*\*": "^",
        r"(?<![\\A-Za-z])pi\b": r"\\pi ",
        r"(?<=[^\d.])\.(?= ?[)\]]$)": "",
        r"(?<=[)\]]) ?U ?(?=[(\[])": r" \\cup ",
        r" +": " ",
    }.items()
]
_PHRASES = {
    EMPTY_SET: r"(?:there (?:is|are) )?no (?:real )?(?:solution|root)s?|(?:the )?empty set",
    ALL_REALS: r"all real(?: number)?s|(?:any|every) real number|\\mathbb ?\{?R\}?",
}
_SWALLOWED_BACKSLASH = re.compile(r"\x0c(?=rac)|\t(?=ext|imes|heta)|\x08(?=inom|egin|eta)")
_BRACKET = r"\\[{}]|\\[lr]angle|\\(?:begin|end)\{\w+\*?\}|\\.|[(\[{)\]}]"


def normalize_notation(text: str) -> str:
    text = _SWALLOWED_BACKSLASH.sub(lambda found: _escaped(found[0]), text)
    text = re.sub("[¼-¾⅐-⅞]", _as_fraction, text)
    text = re.sub("[⁰¹²³⁴-⁹⁻ⁿ]+", lambda found: f"^{{{_plain(found[0])}}}", text)
    text = re.sub("[₀-₉]+", lambda found: f"_{{{_plain(found[0])}}}", text)
    text = strip_markup(text).translate(_SYMBOLS).strip().removesuffix(".")
    if "\\begin" not in text:
        text = re.sub(r"\\\\(?=[A-Za-z]{2})", r"\\", text)  # escaped once too often
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text).strip()
    words = re.sub(rf"^{_TEXT}\{{(.*)\}}$", r"\1", text).strip(" .")
    for symbol, phrase in _PHRASES.items():
        if re.fullmatch(phrase, words, re.IGNORECASE):
            return symbol
    return text


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Like `re.split` with one group: the pieces, with what separates them in between."""
    pieces, depth, start = [], 0, 0
    for token in re.finditer(rf"(?P<separator>{separator})|{_BRACKET}", text):
        if token["separator"] is None:
            depth += _depth_change(token[0])
        elif depth == 0:
            pieces += [text[start : token.start()].strip(), token[0].strip()]
            start = token.end()
    return [*pieces, text[start:].strip()]


def split_brackets(text: str) -> tuple[str, str, str] | None:
    """The opening bracket, the inside and the closing bracket, if one pair holds all of `text`."""
    tokens = [token for token in re.finditer(_BRACKET, text) if _depth_change(token[0])]
    if len(tokens) < 2 or tokens[0].start() > 0 or tokens[-1].end() < len(text):
        return None
    depth = 0
    for token in tokens[:-1]:
        depth += _depth_change(token[0])
        if depth <= 0:
            return None
    first, last = tokens[0], tokens[-1]
    return (first[0], text[first.end() : last.start()].strip(), last[0]) if depth == 1 else None


def _depth_change(token: str) -> int:
    if token in ("(", "[", "{", r"\{", r"\langle") or token.startswith(r"\begin"):
        return 1
    return -1 if token in (")", "]", "}", r"\}", r"\rangle") or token.startswith(r"\end") else 0


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKD", text)


def _as_fraction(glyph: re.Match[str]) -> str:
    top, bottom = _plain(glyph[0]).split("⁄")
    return f"\\frac{{{top}}}{{{bottom}}}"


def _escaped(character: str) -> str:
    """A task file that did not escape \\frac holds a form feed and "rac"."""
    return {"\x0c": "\\f", "\t": "\\t", "\x08": "\\b"}[character]
