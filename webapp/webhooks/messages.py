"""What a delivery says."""

from collections.abc import Sequence
from typing import NamedTuple

from environments.common.text import excerpt, pluralize, quoted
from webapp.audits import audits
from webapp.runs.models import Run
from webapp.suites.models import SuiteRun
from webapp.suites.reports import summary
from webapp.webhooks.events import STOPPED
from webapp.webhooks.models import WebhookDelivery

MAX_FINDINGS = 5


class WebhookMessage(NamedTuple):
    text: str
    path: str  # of the page that it is about


def message_for(delivery: WebhookDelivery) -> WebhookMessage | None:
    """None where there is nothing to say, as after a clean audit."""
    queues = delivery.webhook.project.queues
    is_blind = queues.filter(closed=False, hides_reward=True).exists()  # reviewers read it too
    subject = delivery.suite_run or delivery.run
    if subject is None or (isinstance(subject, Run) and subject.deleted):
        return None
    if isinstance(subject, SuiteRun):
        of, path = f"the suite {quoted(subject.suite.name)}", subject.get_absolute_url()
    else:
        of, path = quoted(subject.environment.name), subject.home
    if delivery.event == WebhookDelivery.Event.FINDING:
        text = _about_audit(subject, of, is_blind)
    elif delivery.event == WebhookDelivery.Event.WARNING:
        text = f"The training {quoted(subject.name)} on {of} has a warning."
        if not is_blind or delivery.warning.startswith(STOPPED):  # the others give rewards
            text += f" {delivery.warning}"
    else:
        text = _about_run(subject, of, is_blind)
    return WebhookMessage(text.strip(), path) if text else None


def _about_run(run: Run | SuiteRun, of: str, is_blind: bool) -> str:
    if run.is_active:  # it has been retried since, and will end again
        return ""
    said = [f"The run {quoted(run.name)} of {of} has {run.state}.", run.reason]
    if run.kind not in (Run.Kind.TRAINING, Run.Kind.AUDIT):
        totals = summary.summarize(run) if isinstance(run, SuiteRun) else run
        said.append(f"{totals.scored:,} scored, {totals.unscored:,} unscored.")
        if totals.mean_reward is not None and not is_blind and run.kind != Run.Kind.VALIDATION:
            said.append(f"The mean reward is {totals.mean_reward:.3f}.")
    if isinstance(run, SuiteRun) and (broken := summary.make_brief(run).members_broken):
        said.append(f"{pluralize(broken, 'environment')} did not run.")
    return " ".join(filter(None, said))


def _about_audit(run: Run | SuiteRun, of: str, is_blind: bool) -> str:
    if isinstance(run, SuiteRun):
        whole = summary.audit_report(run)
        lines, gap = [f"{f.environment_name}: {f.message}" for f in whole.findings], whole.gap
    elif report := audits.report_of(run):
        lines, gap = [finding.message for finding in report.findings], report.gap
    else:
        return ""
    if not lines:
        return f"The audit of {of} is incomplete. {gap}" if gap else ""
    lead = f"The audit of {of} has {pluralize(len(lines), 'finding')}."
    return "\n".join([lead, *([] if is_blind else _listed(lines))])


def _listed(lines: Sequence[str]) -> list[str]:
    more = [f"And {len(lines) - MAX_FINDINGS:,} more."] if lines[MAX_FINDINGS:] else []
    return [*(f"• {excerpt(line, 400)}" for line in lines[:MAX_FINDINGS]), *more]
