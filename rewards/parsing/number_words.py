"""English number words below a hundred, where they are the whole answer.

Inside a sentence they are left alone, since "one" is also a pronoun.
"""

import re

_BELOW_TWENTY = (
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven",
    "twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
)  # fmt: skip
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_VALUES = {word: value for value, word in enumerate(_BELOW_TWENTY)}
for _tens, _word in enumerate(_TENS, 2):
    _VALUES[_word] = 10 * _tens
    _VALUES |= {f"{_word} {_BELOW_TWENTY[ones]}": 10 * _tens + ones for ones in range(1, 10)}

_WHOLE_ANSWER = re.compile(
    r"[\s*]*(?:(?:the )?(?:final )?answer(?: is|:) )?(?P<sign>minus |negative )?"
    r"(?P<words>[a-z]+(?:[ -][a-z]+)?)[\s*.!]*"
)


def number_in_words(text: str) -> int | None:
    """As in "Five.", "minus two" or "The answer is twenty-one"."""
    found = _WHOLE_ANSWER.fullmatch(text.lower())
    if not found:
        return None
    value = _VALUES.get(found["words"].replace("-", " "))
    return -value if value and found["sign"] else value
