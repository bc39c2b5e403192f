"""Which rollouts show which patterns, as a sparse table. Phrases are counted as numbers."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from environments.trajectory import Trajectory
from rewards.analysis.groups import Ints
from rewards.behaviours.patterns import BREAK, MAX_CHARS, Pattern, actions_in, words_in
from rewards.combine import Flags

MIN_ROLLOUTS = 5  # that show a pattern, and that do not. Fewer could never be beyond noise
MAX_WORDS = 20_000  # of one rollout
PHRASE_WORDS = 3  # are counted. What is found is then extended
EXTENDED_WORDS = 12
_NEARLY_ALWAYS = 0.97


class PatternTable:
    """A row for each rollout, and a column for each pattern."""

    def __init__(self, trajectories: Iterable[Trajectory]) -> None:
        vocabulary: defaultdict[str, int] = defaultdict(count().__next__)
        actions: defaultdict[Pattern, int] = defaultdict(count().__next__)
        words, sizes, action_ids, action_rows = array("i"), array("i"), array("i"), array("i")
        _ = vocabulary[BREAK]  # which is word 0
        for row, trajectory in enumerate(trajectories):
            own = [*words_in(trajectory)[:MAX_WORDS], BREAK]
            words.extend(map(vocabulary.__getitem__, own))
            sizes.append(len(own))
            shown = {actions[pattern] for pattern, _, _ in actions_in(trajectory)}
            action_ids.extend(shown)
            action_rows.extend([row] * len(shown))
        self.count, self._vocabulary = len(sizes), list(vocabulary)
        self._words = np.array(words, dtype=np.int32)
        # A word that is too long to show, or to keep as a part, ends a phrase.
        is_long = np.array([len(word) > MAX_CHARS // PHRASE_WORDS for word in vocabulary])
        self._words[is_long[self._words]] = 0
        self._rows = np.repeat(np.arange(self.count, dtype=np.int32), sizes)
        kept, block = self._columns(np.array(action_ids, np.int64), np.array(action_rows, np.int64))
        self._actions = list(map(list(actions).__getitem__, kept.tolist()))
        blocks, self._starts, self._lengths = self._phrases()
        self.matrix: Any = sparse.hstack([block, *blocks], format="csc")

    @property
    def size(self) -> int:
        """In bytes."""
        return 12 * int(self.matrix.nnz) + 8 * len(self._words)

    def _columns(self, keys: Ints, rows: NDArray[Any]) -> tuple[Ints, Any]:
        """The keys that enough rollouts have, and their columns."""
        pairs = np.sort(keys * max(self.count, 1) + rows)
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
        keys, rows = np.divmod(pairs, max(self.count, 1))
        firsts = np.flatnonzero(np.diff(keys, prepend=-1))
        counts = np.diff(firsts, append=len(keys))
        is_kept = counts >= MIN_ROLLOUTS
        rows = rows[np.repeat(is_kept, counts)].astype(np.int32)
        ends = np.concatenate([[0], np.cumsum(counts[is_kept])])
        cells = np.ones(len(rows)), rows, ends
        return keys[firsts[is_kept]], sparse.csc_array(cells, shape=(self.count, len(ends) - 1))

    def _phrases(self) -> tuple[list[Any], Ints, Ints]:
        """Their columns, and for each a place where it starts and its length.

        A phrase is counted only where it starts with a shorter one that is common enough.
        """
        blocks, starts, lengths = [], [], []
        places = np.flatnonzero(self._words)
        shorter = np.zeros(len(places), dtype=np.int64)
        for length in range(1, PHRASE_WORDS + 1):
            last = self._words[places + length - 1]
            places, keys = places[last > 0], (shorter * len(self._vocabulary) + last)[last > 0]
            kept, block = self._columns(keys, self._rows[places])
            numbers = np.minimum(np.searchsorted(kept, keys), len(kept) - 1)
            is_kept = kept[numbers] == keys if len(kept) else np.zeros(len(keys), dtype=bool)
            places, shorter = places[is_kept], numbers[is_kept]
            first = np.zeros(len(kept), dtype=np.int64)
            first[shorter] = places
            blocks.append(block)
            starts.append(first)
            lengths.append(np.full(len(kept), length))
        return blocks, np.concatenate(starts), np.concatenate(lengths)

    def rollouts_with(self, column: int) -> Flags:
        shown, ends = np.zeros(self.count, dtype=bool), self.matrix.indptr
        shown[self.matrix.indices[ends[column] : ends[column + 1]]] = True
        return shown

    def is_action(self, column: int) -> bool:
        return column < len(self._actions)

    def describe(self, column: int, share: float = _NEARLY_ALWAYS) -> tuple[Pattern, Flags]:
        """With the rollouts that show it. A phrase gains the words that `share` of them add."""
        if self.is_action(column):
            return self._actions[column], self.rollouts_with(column)
        start, length = (
            each[column - len(self._actions)] for each in (self._starts, self._lengths)
        )
        places = np.flatnonzero(self._words == self._words[start])
        for offset in range(1, length):
            places = places[self._words[places + offset] == self._words[start + offset]]
        needed = share * len(np.unique(self._rows[places]))
        characters = sum(len(self._vocabulary[n]) for n in self._words[start : start + length])
        for is_before in (False, True):
            while length < EXTENDED_WORDS:
                beside = self._words[places - 1 if is_before else places + length]
                usual = int(np.bincount(beside).argmax())
                if not usual or len(np.unique(self._rows[places[beside == usual]])) < needed:
                    break
                if (characters := characters + len(self._vocabulary[usual])) > MAX_CHARS:
                    break
                places, length = places[beside == usual] - is_before, length + 1
        shown = np.zeros(self.count, dtype=bool)
        shown[self._rows[places]] = True
        words = self._words[places[0] : places[0] + length].tolist()
        return Pattern("phrase", " ".join(self._vocabulary[word] for word in words)), shown
