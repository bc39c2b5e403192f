from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import Field

from environments.common import jsondata
from environments.common.text import excerpt
from rewards.graders.base import GraderFamily
from rewards.graders.judges.base import JudgeGrader, Shown, UnreadableVerdict, verdict_items
from rewards.measurement import GraderError, Measurement, measured
from rewards.parsing.structured.verdicts import read_rank

MAX_ATTEMPTS = 64


class RankingGrader(JudgeGrader):
    """One model compares a whole group. The value is the share of the others that it beats.

    A tie counts half, and so does having no rival. Only those that pass the gates and the part's
    condition are compared. The order is shuffled, and attempts that read the same are shown once.
    Where they do not fit together, the longest are left out and fail, until the rest fit.
    """

    type = "ranking"
    family = GraderFamily.JUDGED
    reads_group = True
    is_relative = True

    both_orders: bool = Field(
        False,
        title="Ask again in reverse order",
        description="Twice the calls. It evens out a liking for the first or the last place.",
    )

    def orders(self, attempts: Sequence[Shown]) -> list[list[Shown]]:
        distinct = set(attempts)
        if len(distinct) > MAX_ATTEMPTS:
            raise GraderError(f"{len(distinct):,} attempts differ, and it ranks {MAX_ATTEMPTS}.")
        digests = {attempt: jsondata.digest(attempt) for attempt in distinct}
        salt = sorted(digests.values())  # the same group gives the same request, which is cached
        shuffled = sorted(distinct, key=lambda attempt: jsondata.digest([digests[attempt], salt]))
        return [shuffled, shuffled[::-1]][: 1 + self.both_orders] if shuffled[1:] else []

    def brief(self, count: int) -> tuple[str, str]:
        return (
            f"You compare {count} attempts by an agent at one task. They are in random order. Rank "
            "them from 1, the best, and give equal ones the same rank. Give each a short reason.",
            '"attempts": [{"number": <the attempt\'s>, "reason": "<text>", "rank": <a number>}, '
            "<one for each attempt>]",
        )

    def read(self, verdict: dict[str, Any], attempts: Sequence[Shown]) -> list[Measurement]:
        found = verdict_items(verdict, "attempts", len(attempts))
        read = [read_rank(entry.get("rank")) for entry in found]
        ranks = [rank for rank in read if rank is not None]
        if len(ranks) < len(found):
            raise UnreadableVerdict('Each "rank" should be a number.')
        results = []
        for number, (entry, rank) in enumerate(zip(found, ranks, strict=True), 1):
            above, tied = sum(other < rank for other in ranks), ranks.count(rank) - 1
            said = f"{'Tied for place' if tied else 'Place'} {above + 1} of {len(ranks)}"
            reason = excerpt(jsondata.as_text(entry.get("reason")), 1000)
            results.append(measured(-above, f"{said}, shown as attempt {number}. {reason}".strip()))
        return results

    def settle(
        self, found: dict[Shown, Measurement], attempts: Sequence[Shown], too_long: int
    ) -> dict[Shown, Measurement]:
        """From places to shares, with every copy of an attempt counted."""
        places = [found[attempt].value or 0 for attempt in attempts]

        def share(place: float) -> float:
            beaten = sum(other < place for other in places) + (places.count(place) - 1) / 2
            rivals = len(places) - 1 + too_long
            return (beaten + too_long) / rivals if rivals else 0.5

        return {
            attempt: each if each.value is None else replace(each, value=share(each.value))
            for attempt, each in found.items()
        }
