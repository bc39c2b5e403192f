"""Full-text search over steps: FTS5 on SQLite, and a GIN index on PostgreSQL.

The two would split paths, numbers and Chinese differently, so we split the words and they only
index them. The index finds the steps that hold every word, and their text is then read for phrases.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise

from django.db import connection
from django.db.models import BooleanField, Q, QuerySet, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import StrIndex
from django.db.models.lookups import GreaterThan

from environments.common import jsondata
from environments.common.errors import InputError
from environments.common.text import without_terminal_codes
from environments.storage.diffs import leaves
from environments.trajectory import Step, Trajectory
from webapp.database import batches
from webapp.runs.models import SearchText

ROW_WORDS = 10_000  # PostgreSQL holds 1 MB of them in a row, so a longer step takes several
WORD_CHARS = 24
MAX_WORDS = 30  # in a query
_UNSPACED = r"\u0e00-\u0e7f\u2e80-\u9fff\uf900-\ufaff"  # there, each character is a word
_WORD = re.compile(rf"[^\W_{_UNSPACED}]+|[{_UNSPACED}](?<=\w)")
_PLAIN = bytes(each if bytes([each]).isalnum() else 32 for each in range(256)).lower()

Row = tuple[int, int, str]


def split_words(text: str) -> list[str]:
    if text.isascii():
        found = text.encode().translate(_PLAIN).decode().split()
    else:
        found = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    is_short = max(map(len, found), default=0) <= WORD_CHARS
    return found if is_short else [word[:WORD_CHARS] for word in found]


@lru_cache(maxsize=1024)
def tool_word(name: str) -> str:
    """Stands for a call of the tool. No word of a text starts as it does."""
    return f"¤{jsondata.digest(name.strip().lower())[:16]}"


def searchable_texts(step: Step) -> Iterator[str]:
    yield from (step.reasoning, step.content)
    for call in step.tool_calls:
        given = jsondata.parse_or(call.arguments, None)
        pairs = leaves(given).items() if given and isinstance(given, dict) else ()
        values = [f"{place[-1]}: {jsondata.as_text(value)}" for place, value in pairs]
        yield " ".join([call.name, *(values or [call.arguments])])
    yield from (without_terminal_codes(result.content) for result in step.results)
    yield from (step.system or "", step.user or "")


def index_rows(trajectory: Trajectory) -> Iterator[tuple[int, str]]:
    """The step and the text of each `SearchText` row."""
    by_step = chain([split_words(trajectory.prompt)], map(_words_of, trajectory.steps))
    for number, found in enumerate(by_step):
        for start in range(0, len(found), ROW_WORDS):
            yield number, f" {' '.join(found[start : start + ROW_WORDS])} "


def _words_of(step: Step) -> list[str]:
    tools = dict.fromkeys(tool_word(call.name) for call in step.tool_calls)
    return [*split_words("\n".join(searchable_texts(step))), *tools]


def index(new: Iterable[Row]) -> None:
    """Many rows a statement, since FTS5 writes out its buffer after each."""
    with connection.cursor() as cursor:
        for batch in batches(new, 5000):
            marks = ", ".join(["(%s, %s, %s)"] * len(batch))
            statement = f"INSERT INTO runs_words (rollout_id, step, text) VALUES {marks}"
            cursor.execute(statement, [value for row in batch for value in row])


@dataclass(frozen=True)
class SearchTerm:
    words: list[str]
    is_start: bool = False  # the last may go on
    is_absent: bool = False

    @property
    def pattern(self) -> str:
        """Finds it in the text that the words came from."""
        joined = r"[\W_]*".join(map(re.escape, self.words))
        goes_on = self.is_start or len(self.words[-1]) == WORD_CHARS
        return rf"(?<![a-z0-9]){joined}" + (r"[^\W_]*" if goes_on else "(?![a-z0-9])")


Query = list[list[SearchTerm]]
"""A step matches where it meets all the terms of any one list."""


def parse_query(query: str) -> Query:
    """Quotes make a phrase, and so does punctuation, as in a path. A closing * takes any ending."""
    found: Query = [[]]
    pieces = re.findall(r'["“”„][^"“”]*["“”]?\*?|[^\s"“”„]+', query)
    for before, piece in pairwise(["", *pieces]):
        if piece == "OR":
            found.append([])
        elif piece in ("AND", "NOT"):
            continue
        elif own := split_words(piece):
            found[-1].append(SearchTerm(own, piece.rstrip('"”').endswith("*"), before == "NOT"))
    if not all(any(not term.is_absent for term in each) for each in found):
        raise InputError(
            "Search for letters or digits: punctuation, OR and NOT alone find nothing."
        )
    if sum(len(term.words) for each in found for term in each) > MAX_WORDS:
        raise InputError(f"Search for {MAX_WORDS} words at most.")
    return found


def matching(query: Query) -> QuerySet[SearchText]:
    return SearchText.objects.filter(Q(*map(_all_of, query), _connector=Q.OR))


def matching_among(query: Query, rollouts: Iterable[int]) -> QuerySet[SearchText]:
    """The same by reading, which for a few rollouts is quicker than a common word's index."""
    tests = (Q(*map(_holds, wanted)) for wanted in query)
    return SearchText.objects.filter(Q(*tests, _connector=Q.OR), rollout__in=list(rollouts))


def _holds(term: SearchTerm) -> Q:
    ending = "" if term.is_start else " "
    place = StrIndex("text", Value(f" {' '.join(term.words)}{ending}"))  # quicker than LIKE
    holds = Q(GreaterThan(place, 0))
    return ~holds if term.is_absent else holds


def _all_of(wanted: list[SearchTerm]) -> Q:
    each = [
        (word, term.is_start and place == len(term.words))
        for term in wanted
        for place, word in enumerate(term.words, 1)
        if not term.is_absent
    ]
    if connection.vendor == "sqlite":
        query = " AND ".join(f'"{word}"*' if is_start else f'"{word}"' for word, is_start in each)
        found = Q(
            pk__in=RawSQL("SELECT rowid FROM runs_search WHERE runs_search MATCH %s", [query])
        )
    else:
        query = " & ".join(f"'{word}':*" if is_start else f"'{word}'" for word, is_start in each)
        test = "array_to_tsvector(string_to_array(trim(text), ' ')) @@ %s::tsquery"
        found = Q(RawSQL(test, [query], BooleanField()))
    return Q(found, *(_holds(term) for term in wanted if term.words[1:] or term.is_absent))


def snippet(text: str, query: Query, width: int = 200) -> list[str]:
    """The text around the first match, cut so that every second piece is a match."""
    wanted = [term for each in query for term in each if not term.is_absent]
    pattern = re.compile(f"({'|'.join(term.pattern for term in wanted)})", re.IGNORECASE)
    first = pattern.search(text)
    start = max(0, first.start() - width // 4) if first else 0
    line = " ".join(text[start : start + width].split())
    before = "…" if start else ""
    after = "…" if start + width < len(text) else ""
    return pattern.split(before + line + after)
