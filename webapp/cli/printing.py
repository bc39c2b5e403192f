"""A run's summary for a terminal."""

from collections.abc import Iterable

from environments.common.text import pluralize
from environments.trajectory import Stop
from webapp.runs.reports.summary import RunSummary


def in_words(summary: RunSummary) -> str:
    def figure(value: float | None) -> str:
        return "none" if value is None else f"{value:.4f}"

    spread = " (95%: {:.4f} to {:.4f})".format(*summary.interval) if summary.interval else ""
    rates = list(summary.pass_at_k.items())[: int(summary.usual_k or 0)]
    lines = [
        f"Run {summary.id} {summary.state}: /runs/{summary.id}/ in the web app.",
        *filter(None, [summary.notice, summary.warning]),
        f"rollouts     {summary.scored:,} scored, {summary.unscored:,} unscored",
        f"mean reward  {figure(summary.mean_reward)}{spread}",
        f"dead groups  {summary.dead_groups:,} of {summary.scored_groups:,}",
        *(f"{f'pass@{k}':<12} {rate:.4f}" for k, rate in rates[:1] + rates[1:][-1:]),
        *(f"{f'pass^{k}':<12} {summary.pass_all_k[k]:.4f}" for k, _ in rates[1:][-1:]),
        *(f"part {part.name}: mean {figure(part.mean)}" for part in summary.parts),
        *(
            f"stopped {stop.replace('_', ' ')}: {pluralize(count, 'rollout')}"
            for stop, count in summary.stops.items()
            if summary.agent and stop not in (Stop.FINISHED, Stop.ERROR)
        ),
        *(f"flag {flag}: {pluralize(count, 'rollout')}" for flag, count in summary.flags.items()),
        *(
            f"unscored ({count:,}): {reason}"
            for reason, count in summary.unscored_reasons.items()
            if summary.state != "failed" or reason != summary.reason
        ),
    ]
    return printable(lines)


def printable(lines: Iterable[str]) -> str:
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines)
