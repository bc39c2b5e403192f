"""The geometry of the studio's bars, in percent."""

from typing import Any

from webapp.studio.listing import ListedGroup
from webapp.studio.preview import PreviewFindings

VALUE_COLUMNS = 2


def chart_context(found: PreviewFindings, outcome: str | None, names: list[str]) -> dict[str, Any]:
    groups = found.listing.groups
    tallest = max(1, *(max(each.count, each.old_count) for each in found.distribution))
    decided = [*found.deciders.items(), (None, found.figures.dead_groups)]
    most = max(1, *(count for _, count in decided))
    varied = [n for n in names if (n != outcome or found.is_continuous) and _varies(groups, n)]
    varied.sort(key=lambda name: -sum(abs(m.shares[name]) for g in groups for m in g.members))
    reach = max(
        (
            sum(max(0.0, sign * share) for share in member.shares.values())
            for group in groups
            for member in group.members
            for sign in (1, -1)
        ),
        default=0,
    )
    return {
        "comparable": None if found.shared else found.old,
        "nothing_competes": 0 < found.figures.scored == found.figures.groups,
        "tallest": tallest,
        "bins": [
            (b, b.count / tallest * 100, b.old_count / tallest * 100) for b in found.distribution
        ],
        "decided": [(name, count, count / most * 100) for name, count in decided],
        "value_columns": varied[:VALUE_COLUMNS],
        "groups": [
            (
                group,
                [
                    (m, [m.values[name] for name in varied[:VALUE_COLUMNS]], _bars(m.shares, reach))
                    for m in group.members
                ],
            )
            for group in groups
        ],
        "correlations": [
            (name, row[:place] + [None] * (len(names) - place))
            for place, (name, row) in enumerate(
                zip([*names, None], found.correlations, strict=True)
            )
            if place
        ],
    }


def _varies(groups: list[ListedGroup], name: str) -> bool:
    return any(len({member.values[name] for member in group.members}) > 1 for group in groups)


def _bars(shares: dict[str, float], reach: float) -> list[tuple[str, float, float, float]]:
    """Name, share, left and width. Gains stack rightward from the middle, and losses leftward."""
    bars, left, right = [], 50.0, 50.0
    for name, share in shares.items():
        if abs(share) > 1e-9:
            width = abs(share) / reach * 50
            if share < 0:
                left -= width
                bars.append((name, share, left, width))
            else:
                bars.append((name, share, right, width))
                right += width
    return bars
