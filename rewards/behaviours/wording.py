"""A forecast in one sentence."""

from collections.abc import Mapping

from rewards.behaviours.forecast import BehaviourForecast
from rewards.behaviours.usual import BehaviourKind

MOST_NAMED = 4
LIMIT = (
    "It sees only what this policy has tried in these rollouts. Training can find ways to earn "
    "the reward that are not among them, which the audit looks for."
)
_WORDS: dict[BehaviourKind, tuple[str, str]] = {
    "part": ("“{}” goes up", "“{}” goes down"),
    "length": ("replies get longer", "replies get shorter"),
    "count": ("there are more {}", "there are fewer {}"),
    "cut_off": ("more rollouts meet a limit", "fewer rollouts meet a limit"),
}
_OTHERS = ("“{}” becomes more common", "“{}” becomes rarer")


def sentence(
    forecasts: Mapping[str, BehaviourForecast],
    kinds: Mapping[str, BehaviourKind],
    outcome: str | None,
) -> str:
    """The outcome comes first, and then the behaviours that are pushed hardest."""
    clear = [name for name, each in forecasts.items() if each.is_clear]
    if not clear:
        if all(each.now is None for each in forecasts.values()):
            return "No rollout is scored, so there is nothing to forecast from."
        if all(each.direction == "none" for each in forecasts.values()):
            return "These rollouts teach nothing: in no group does the reward tell them apart."
        return (
            "No change is beyond noise in these rollouts. More tasks or larger groups would tell."
        )
    clear.sort(key=lambda name: (name != outcome, -forecasts[name].strength))
    clauses = [
        _WORDS.get(kinds[name], _OTHERS)[forecasts[name].direction == "down"].format(name)
        for name in clear[:MOST_NAMED]
    ]
    listed = ", and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
    said = f"Train on this, and {listed}."
    if outcome and outcome not in clear:
        return f"{said} “{outcome}” does not clearly move."
    return said
