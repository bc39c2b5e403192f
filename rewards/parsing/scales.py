"""Words after a number that multiply it: million, dozen, thirds, 万."""

import math
import re
from fractions import Fraction

_MULTIPLES = {
    "dozen": 12,
    "ten": 10,
    "hundred": 100,
    "thousand": 1000,
    "grand": 1000,
    "mil": 10**6,
    "lakh": 10**5,
    "million": 10**6,
    "mn": 10**6,
    "mln": 10**6,
    "crore": 10**7,
    "billion": 10**9,
    "bn": 10**9,
    "trillion": 10**12,
    "quadrillion": 10**15,
}
_ORDINALS = [
    "third",
    "fourth",
    "fifth",
    "sixth",
    "seventh",
    "eighth",
    "ninth",
    "tenth",
    "eleventh",
    "twelfth",
]
_ORDINALS += [f"{stem}teenth" for stem in ("thir", "four", "fif", "six", "seven", "eigh", "nine")]
_PARTS = {name: size for size, name in enumerate(_ORDINALS, 3)} | {
    "half": 2,
    "halve": 2,
    "quarter": 4,
    "twentieth": 20,
    "hundredth": 100,
    "thousandth": 1000,
    "millionth": 10**6,
    "billionth": 10**9,
}
_PLAIN_PARTS = "|".join(name for name in _PARTS if name not in ("quarter", "half"))
_PLAIN_MULTIPLES = "|".join(name for name in _MULTIPLES if name not in ("ten", "grand"))
SCALE_WORD = (
    rf"(?:{_PLAIN_MULTIPLES})s?\b|tens\b|grand\b(?!\ [a-z])|(?:{_PLAIN_PARTS})s\b"
    rf"|(?<=\b1[ -])(?:half|{_PLAIN_PARTS})\b(?![ -](?!of\b)[a-z])"  # not "1 third grader"
    r"|quarters?(?=\ of\b)"  # by themselves they are coins
)

_CJK_SMALL = {"十": 10, "百": 100, "千": 1000, "십": 10, "백": 100, "천": 1000}
_CJK_LARGE = {"万": 10**4, "萬": 10**4, "만": 10**4, "亿": 10**8, "億": 10**8, "억": 10**8}
_CJK_LARGE["兆"] = 10**12
_CJK = _CJK_SMALL | _CJK_LARGE
_CJK_SCALE = rf"(?![千兆][米克瓦卡焦帕赫字]|百分)[{''.join(_CJK)}]"  # 千米 is a kilometre
_DIGITS = r"\d{1,15}(?:,\d{3}){0,4}(?:\.\d{1,15})?"
_CJK_NUMBER = re.compile(
    rf"(?<![\d.,])(?:{_DIGITS} ?(?:{_CJK_SCALE}){{1,3}}零?){{1,8}}(?:\d{{1,4}}(?![\d.]))?"
)
_NUMERALS = str.maketrans("一二两三四五六七八九", "1223456789")
_SPELT = re.compile(  # only as the whole answer, since 一 is also "a"
    r"((?:答案[是为]?:? ?)?[负負]?)"
    r"([零一二两三四五六七八九十][零一二两三四五六七八九十百千万亿]{0,20})"
    r"([元个人。]{0,2})"
)


def scale_of(words: str) -> Fraction:
    """Of words that `SCALE_WORD` matches, as in "hundred thousand"."""
    names = (word.removesuffix("s") for word in re.findall("[a-z]+", words.lower()))
    sizes = (_MULTIPLES.get(name) or Fraction(1, _PARTS[name]) for name in names)
    return Fraction(math.prod(sizes))


def with_digits_for_cjk_scales(text: str) -> str:
    """3万5千 becomes 35000."""
    if text.isascii():
        return text
    if spelt := _SPELT.fullmatch(text):
        digits = re.sub("^十", "一十", spelt[2]).translate(_NUMERALS)
        text = spelt[1] + digits.replace("零", "0" if len(digits) == 1 else "零") + spelt[3]
    return _CJK_NUMBER.sub(_in_digits, text)


def _in_digits(number: re.Match[str]) -> str:
    total = section = digits = Fraction(0)
    last_scale = 1
    for token in re.findall(rf"{_DIGITS}|\S", number[0]):
        if token in _CJK_SMALL:
            section += (digits or 1) * _CJK_SMALL[token]
        elif token in _CJK_LARGE and (section or digits):
            total += (section + digits) * _CJK_LARGE[token]
            section = Fraction(0)
        elif token in _CJK_LARGE:  # 万亿
            total *= _CJK_LARGE[token]
        digits = Fraction(token.replace(",", "")) if token[0].isdigit() else Fraction(0)
        last_scale = 1 if token == "零" else _CJK.get(token, last_scale)
    if digits < 10 and last_scale > 1:  # 3万5 is short for 3万5千
        digits *= Fraction(last_scale, 10)
    return str(total + section + digits)
