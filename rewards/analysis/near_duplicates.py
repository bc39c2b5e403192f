"""Finding prompts that are nearly the same, among very many, with MinHash.

Two prompts are compared by the Jaccard similarity of their telling words, in which a rare word
weighs more. Numbers do not count, so a renumbered copy is found.
Nor do words that many prompts have, such as an instruction that
comes with each, or tasks from one template would all be copies of each other.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from datasketch import MinHash
from scipy import sparse

from rewards.analysis.groups import Ints
from rewards.combine import Floats

BANDS, BAND_ROWS = 64, 3  # a pair with 40% of its words in common shares a band 98% of the time
NEIGHBOURS = 3  # that a prompt is compared with, where many share its band
MIN_WORDS = 4  # telling ones. With fewer, only the very same prompt counts
MAX_CHARS = 20_000
COMMON_SHARE, COMMON_COUNT = 0.2, 50  # a word that more of all the prompts have tells nothing
RARE_SHARE = 0.002  # rarer words weigh no more, or a changed name would hide a copy
TEMPLATE_SHARE, TEMPLATE_COUNT = 0.5, 8  # nor does one that most of one source's prompts have
_UNSPACED = r"\u0e00-\u0e7f\u2e80-\u9fff\uf900-\ufaff"
_WORD = re.compile(rf"[^\W\d_{_UNSPACED}]{{2,}}|[{_UNSPACED}]{{1,2}}")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|s|e)$")
_SAYS_NOTHING = frozenset(
    """zero one two three four five six seven eight nine ten eleven twelve fifteen twenty thirty
    forty fifty hundred thousand million half twice the an and or of to in on at for from with by
    as is are was were be has have had do does did will would it its he she his her him they their
    them we you that this there if then than so how what which many much each""".split()  # noqa: SIM905
)


class Matches(NamedTuple):
    """An entry for each pair. The copy is on a later side than its original."""

    copies: Ints
    originals: Ints
    similarities: Floats


def find_near_duplicates(
    texts: Sequence[str],
    sources: Ints,
    sides: Ints,
    threshold: float,
    tell: Callable[[float], None] = lambda _: None,
) -> Matches:
    """Only texts on different `sides` are paired. `sources` says which come from one dataset."""
    words = _telling_words(texts, sources)
    usable = np.flatnonzero(np.diff(words.indptr) >= MIN_WORDS)
    shares = words.sum(axis=0) / max(len(texts), 1 / RARE_SHARE)
    weights = -np.log(np.clip(shares, RARE_SHARE, 0.5))
    sizes = words @ weights
    tell(0.2)
    pairs = np.zeros(0, dtype=np.int64)
    chance = np.random.default_rng(0)
    for keys in _band_keys(words[usable], lambda share: tell(0.2 + 0.6 * share)):
        copies, originals = neighbours(keys, sides[usable], chance)
        pairs = np.union1d(pairs, usable[copies] * len(texts) + usable[originals])
    copies, originals = np.divmod(pairs, max(1, len(texts)))
    shared = np.zeros(len(pairs))
    for start in range(0, len(pairs), 200_000):
        some = slice(start, start + 200_000)
        shared[some] = words[copies[some]].multiply(words[originals[some]]) @ weights
        tell(0.8 + 0.2 * start / len(pairs))
    similarities = shared / (sizes[copies] + sizes[originals] - shared)
    kept = similarities >= threshold - 1e-9
    return Matches(copies[kept], originals[kept], similarities[kept])


def neighbours(keys: Any, sides: Ints, chance: np.random.Generator) -> tuple[Ints, Ints]:
    """Pairs with one key on different sides: each with its key's first, and with a few others."""
    order = np.lexsort((chance.random(len(keys)), keys))
    by_side = np.lexsort((sides, keys))
    _, starts, counts = np.unique(keys[by_side], return_index=True, return_counts=True)
    ones = [by_side, *(order[step:] for step in range(1, NEIGHBOURS + 1))]
    others = [np.repeat(by_side[starts], counts)]
    others += (order[: max(0, len(order) - step)] for step in range(1, NEIGHBOURS + 1))
    one, other = np.concatenate(ones), np.concatenate(others)
    kept = (keys[one] == keys[other]) & (sides[one] != sides[other])
    one, other = one[kept], other[kept]
    is_copy = sides[one] > sides[other]
    return np.where(is_copy, one, other), np.where(is_copy, other, one)


def _telling_words(texts: Sequence[str], sources: Ints) -> Any:
    """A sparse row for each text, and a column for each word's stem."""
    stems: dict[str, int] = {}
    columns: dict[str, int] = {}
    rows = []
    for text in texts:
        own = set(_WORD.findall(text[:MAX_CHARS].casefold())) - _SAYS_NOTHING
        for word in sorted(each for each in own if each not in columns):
            columns[word] = stems.setdefault(_ENDING.sub("", word), len(stems))
        rows.append(np.unique(np.fromiter(map(columns.__getitem__, own), np.int64, len(own))))
    of_text = np.repeat(np.arange(len(texts)), [len(row) for row in rows])
    stem = np.concatenate([np.zeros(0, dtype=np.int64), *rows])
    source = np.unique(sources, return_inverse=True)[1]
    _, cell, in_source = np.unique(source[of_text] * len(stems) + stem, False, True, True)
    most = np.maximum(TEMPLATE_COUNT, TEMPLATE_SHARE * np.bincount(source))
    is_own = in_source[cell] < most[source[of_text]]
    everywhere = np.bincount(stem[is_own], minlength=len(stems))
    kept = is_own & (everywhere[stem] <= max(COMMON_COUNT, COMMON_SHARE * len(texts)))
    cells = np.ones(kept.sum(), dtype=np.float32), (of_text[kept], stem[kept])
    return sparse.csr_array(cells, shape=(len(texts), max(1, len(stems))))


def _band_keys(words: Any, tell: Callable[[float], None]) -> Iterator[Any]:
    """For each band, a number for each row. Equal numbers mean that its hashes are equal."""
    count = words.shape[0]
    rows = (
        [b"%d" % stem for stem in words.indices[start:end].tolist()]
        for start, end in zip(words.indptr, words.indptr[1:], strict=False)
    )
    mixers = np.random.default_rng(0).integers(1, 2**63, BAND_ROWS, dtype=np.uint64)
    keys = np.zeros((count, BANDS), dtype=np.uint64)
    for row, signature in enumerate(MinHash.generator(rows, num_perm=BANDS * BAND_ROWS)):
        keys[row] = signature.hashvalues.astype(np.uint64).reshape(BANDS, BAND_ROWS) @ mixers
        if row % 5000 == 0:
            tell(row / count)
    yield from keys.T
