"""How far raters agree, with each other and with a reward. None stands for undefined."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from rewards.combine import Flags, Floats


def krippendorff_alpha(units: Iterable[Sequence[Hashable]]) -> float | None:
    """For nominal ratings. A unit with a single rating says nothing."""
    totals, observed = Counter[Hashable](), 0.0
    for ratings in units:
        count = len(ratings)
        if count > 1:
            kinds = Counter(ratings)
            totals += kinds
            observed += (count**2 - sum(n**2 for n in kinds.values())) / (count - 1)
    count = totals.total()
    expected = count**2 - sum(n**2 for n in totals.values())
    return 1 - observed * (count - 1) / expected if expected else None


def cohen_kappa(pairs: Sequence[tuple[Hashable, Hashable]]) -> float | None:
    first, second = Counter(a for a, _ in pairs), Counter(b for _, b in pairs)
    count, same = len(pairs), sum(a == b for a, b in pairs)
    chance = sum(n * second[kind] for kind, n in first.items())
    return (same * count - chance) / (count**2 - chance) if chance < count**2 else None


def auc(values: Floats, is_good: Flags) -> float | None:
    """The chance that a good one has a higher value than a bad one, ties counting half: the AUC."""
    good, bad = values[is_good].round(9), np.sort(values[~is_good].round(9))
    if not (len(good) and len(bad)):
        return None
    below = np.searchsorted(bad, good, "left") + np.searchsorted(bad, good, "right")
    return float(below.sum() / (2 * len(good) * len(bad)))
