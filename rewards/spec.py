"""A reward: named parts, each a grader with a weight and a role."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from environments.common.config import Config
from environments.common.errors import Location, field_error
from rewards.grader_spec import GraderSpec

Role = Literal["score", "gate", "metric"]
PartName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]
Amount = Annotated[float, Field(ge=-1e6, le=1e6)]
_ONLY_RANKS = "a rank says nothing of one rollout alone, so it cannot"


class Part(Config):
    name: PartName
    grader: GraderSpec
    role: Role = Field(
        "score", description="A score counts, a gate must pass, and a metric is only shown."
    )
    weight: Amount = Field(1, description="Negative for a penalty.")
    only_if: PartName | None = Field(None, description="Counts only where that part passed.")
    pass_at: Amount = Field(1, title="Passes at", description="For gates, conditions and success.")
    range: tuple[Amount, Amount] = Field((0, 1), description="A failure counts as its worse end.")

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        least, most = self.grader.bounds
        if self.range == (0, 1):
            object.__setattr__(self, "range", (least, most))
        low, high = self.range
        if low > least or high < most:
            raise field_error(
                (("range",), f"should cover the grader's values, {least:g} to {most:g}")
            )
        if self.role == "gate" and self.only_if:  # missing the condition would escape the gate
            raise field_error((("only_if",), "a gate always applies, so it takes no condition"))
        if self.role == "gate" and self.grader.reads_group:
            raise field_error((("role",), f"{_ONLY_RANKS} be a gate"))
        if self.pass_at > high and not self.grader.is_unbounded:
            raise field_error((("pass_at",), f"can never be reached: values end at {high:g}"))
        return self

    @property
    def worst(self) -> float:
        """What a `failed` measurement counts as."""
        return self.range[1] if self.role == "score" and self.weight < 0 else self.range[0]

    @property
    def contribution_bounds(self) -> tuple[float, float]:
        ends = [self.weight * end for end in self.range] if self.role == "score" else [0.0]
        ends += [0.0] if self.only_if else []
        return min(ends) + 0.0, max(ends) + 0.0


class Reward(Config):
    parts: tuple[Part, ...] = Field((), max_length=50)
    outcome: PartName | None = Field(
        None, description="The part that decides success. By default, the first positive score."
    )
    floor: Amount | None = Field(
        None, description="The reward where a gate fails. By default, the lowest possible total."
    )

    @model_validator(mode="after")
    def _names_fit(self) -> Self:
        names = [part.name for part in self.parts]
        ranks = [part.name for part in self.parts if part.grader.reads_group]
        found: list[tuple[Location, str]] = []
        for index, part in enumerate(self.parts):
            if part.name in names[:index]:
                found.append((("parts", index, "name"), "another part has this name"))
            elif part.only_if and part.only_if not in names:
                found.append((("parts", index, "only_if"), f"there is no part “{part.only_if}”"))
            elif part.only_if in ranks:
                found.append((("parts", index, "only_if"), f"{_ONLY_RANKS} be a condition"))
            elif self._is_circular(part):
                found.append((("parts", index, "only_if"), "the conditions go round in a circle"))
        if self.outcome and self.outcome not in names:
            found.append((("outcome",), f"there is no part “{self.outcome}”"))
        if self.outcome in ranks:
            found.append((("outcome",), f"{_ONLY_RANKS} define success"))
        unbounded = [p.name for p in self.parts if p.role == "score" and p.grader.is_unbounded]
        if unbounded and self.has_gates and self.floor is None:
            no_least = f"“{unbounded[0]}” has no least value, so failing a gate could pay"
            found.append((("floor",), f"{no_least}. Give a floor, or give that part “between”"))
        if found:
            raise field_error(*found)
        if self.outcome is None:
            positive = (p.name for p in self.parts if p.role == "score" and p.weight > 0)
            object.__setattr__(self, "outcome", next((n for n in positive if n not in ranks), None))
        if ranks:
            object.__setattr__(self, "parts", tuple(map(self._with_rivals, self.parts)))
        return self

    def _with_rivals(self, part: Part) -> Part:
        """A rank holds only among those that the same gates and conditions let through."""
        if not part.grader.reads_group:
            return part
        hurdles = [*(p for p in self.parts if p.role == "gate"), *self.conditions_of(part)]
        rules = {(p.grader.key, float(p.pass_at), p.worst >= p.pass_at) for p in hurdles}
        rivals = repr(sorted(rules))
        return part.model_copy(update={"grader": part.grader.among(rivals)})

    def conditions_of(self, part: Part) -> list[Part]:
        """Its condition, then that one's, and so on."""
        if not part.only_if:
            return []
        other = self.parts[self.index(part.only_if)]
        return [other, *self.conditions_of(other)]

    def _is_circular(self, part: Part) -> bool:
        conditions = {other.name: other.only_if for other in self.parts}
        name = part.only_if
        for _ in self.parts:
            name = conditions.get(name) if name else None
        return name is not None

    def index(self, name: str) -> int:
        return [part.name for part in self.parts].index(name)

    @cached_property
    def graders(self) -> dict[str, GraderSpec]:
        """By key. Parts with the same grader share one measurement."""
        return {part.grader.key: part.grader for part in self.parts}

    @property
    def part_keys(self) -> list[str]:
        """Each part's grader key, in order."""
        return [part.grader.key for part in self.parts]

    @cached_property
    def needs_context(self) -> bool:
        return any(grader.needs_context for grader in self.graders.values())

    @cached_property
    def judged_parts(self) -> list[Part]:
        """In the order to ask in: each after those that could make it needless."""

        def depth(part: Part) -> int:
            return -1 if part.role == "gate" else len(self.conditions_of(part))

        return sorted((part for part in self.parts if part.grader.is_judge), key=depth)

    @cached_property
    def reads_groups(self) -> bool:
        return any(grader.reads_group for grader in self.graders.values())

    @property
    def runs_code(self) -> bool:
        return any(grader.runs_code for grader in self.graders.values())

    @property
    def is_unbounded(self) -> bool:
        return any(part.role == "score" and part.grader.is_unbounded for part in self.parts)

    @property
    def has_gates(self) -> bool:
        return any(part.role == "gate" for part in self.parts)

    @property
    def lowest_total(self) -> float:
        return sum(part.contribution_bounds[0] for part in self.parts)

    @property
    def floor_value(self) -> float:
        return self.lowest_total if self.floor is None else self.floor

    @property
    def bounds(self) -> tuple[float, float]:
        """No total is outside these, unless a part's grader is unbounded."""
        ends = [sum(part.contribution_bounds[end] for part in self.parts) for end in (0, 1)]
        ends += [self.floor_value] if self.has_gates else []
        return min(ends), max(ends)

    @property
    def formula(self) -> str:
        terms = [
            f"{'−' if part.weight < 0 else '+'} {abs(part.weight):g} × {_conditional(part)}"
            for part in self.parts
            if part.role == "score"
        ]
        total = " ".join(terms).removeprefix("+ ") or "0"
        if gates := [part.name for part in self.parts if part.role == "gate"]:
            floor = f"{self.floor_value:g}".replace("-", "−")
            return f"{total}; {floor} if {' or '.join(gates)} fails"
        return total

    def plain(self) -> dict[str, Any]:
        return {"parts": [], **super().plain()}


def _conditional(part: Part) -> str:
    return f"{part.name} (if {part.only_if})" if part.only_if else part.name
