"""Each person's draft of a reward, kept until it is saved or discarded."""

import re
import secrets
from dataclasses import dataclass
from typing import Any

from django.core.cache import cache
from django.db import transaction

from environments.common.errors import InputError
from environments.common.text import quoted
from rewards.spec import Reward
from webapp.accounts.models import User
from webapp.catalog.models import Environment, RewardVersion
from webapp.studio.backfill import backfills
from webapp.studio.models import Draft

PREVIEWS_KEPT_SECONDS = 86_400


def find(environment: Environment, user: User | None) -> Draft | None:
    return environment.drafts.filter(user=user, typed__isnull=False).first() if user else None


@dataclass(frozen=True)
class EditorTab:
    """One open editor."""

    form: str  # a name that it was given when it was opened
    seen: int | None = None  # the draft's revision at that time

    def owns(self, draft: Draft) -> bool:
        """It made the draft's last edit, or it was opened after that."""
        return draft.form == self.form or draft.revision == self.seen


@dataclass(frozen=True)
class OtherDraft:
    """Another tab's draft."""

    form: str
    formula: str  # of its last valid state, if it had one


def open_tab(environment: Environment, user: User) -> EditorTab:
    revisions = environment.drafts.filter(user=user).values_list("revision", flat=True)
    return EditorTab(secrets.token_hex(8), revisions.first() or 0)


@transaction.atomic
def keep(
    environment: Environment,
    user: User,
    tab: EditorTab,
    base: int,
    typed: Any,
    reward: Reward | None,
) -> None:
    """Make this the user's draft. If that displaces another tab's, both are kept."""
    draft = _locked(environment, user)
    if draft.closed == tab.form:  # a late request must not bring a closed draft back
        return
    if reward == environment.head.reward.spec:
        _forget(draft, tab)
    elif (draft.base, draft.typed) != (base, typed):
        if not tab.owns(draft):
            _switch(draft, tab.form)
        draft.form = tab.form
        draft.base = base
        draft.typed = typed
        draft.reward = reward.plain() if reward else draft.reward
        draft.revision += 1
    draft.save()
    if reward:
        _drop_outdated_measuring(draft)


@transaction.atomic
def close(environment: Environment, user: User, tab: EditorTab) -> None:
    """The tab has saved or discarded its draft. Those of other tabs stay."""
    draft = _locked(environment, user)
    _forget(draft, tab)
    draft.closed = tab.form
    draft.save()
    _drop_outdated_measuring(draft)


def other_drafts(environment: Environment, user: User, tab: EditorTab) -> list[OtherDraft]:
    draft = environment.drafts.filter(user=user).first()
    if draft is None:
        return []
    rewards = {form: other["reward"] for form, other in draft.others.items() if form != tab.form}
    if draft.typed is not None and not tab.owns(draft):
        rewards[draft.form] = draft.reward
    return [
        OtherDraft(form, Reward(**data).formula if data else "") for form, data in rewards.items()
    ]


@transaction.atomic
def take_other_draft(environment: Environment, user: User, form: str) -> None:
    """Make it the user's draft. The present one is kept as a rival."""
    draft = _locked(environment, user)
    if form in draft.others:
        _switch(draft, form)
        draft.revision += 1
        draft.save()


@transaction.atomic
def discard_other_draft(environment: Environment, user: User, form: str) -> None:
    draft = _locked(environment, user)
    _forget(draft, EditorTab(form))
    draft.save()


def _locked(environment: Environment, user: User) -> Draft:
    return Draft.objects.select_for_update().get_or_create(environment=environment, user=user)[0]


def _switch(draft: Draft, form: str) -> None:
    """Put the present draft aside, and bring back that of `form` if it has one."""
    taken = draft.others.pop(form, {"base": 0, "typed": None, "reward": None})
    if draft.typed is not None:
        draft.others[draft.form] = {name: getattr(draft, name) for name in taken}
    draft.form = form
    draft.base = taken["base"]
    draft.typed = taken["typed"]
    draft.reward = taken["reward"]


def _forget(draft: Draft, tab: EditorTab) -> None:
    draft.others.pop(tab.form, None)
    if tab.owns(draft):
        draft.typed = draft.reward = None


def _drop_outdated_measuring(draft: Draft) -> None:
    rewards = [Reward(**data) for data in draft.rewards]
    backfills.drop_outdated(draft.environment, draft.user, rewards)


def last_valid(environment: Environment, user: User, tab: EditorTab) -> Reward | None:
    """This tab's latest draft that had no mistake."""
    draft = environment.drafts.filter(user=user).first()
    if draft is None:
        return None
    data = draft.reward if tab.owns(draft) else draft.others.get(tab.form, {}).get("reward")
    return Reward(**data) if data else None


def previewed(environment: Environment, user: User, reward: Reward) -> RewardVersion:
    """Remember it, so that a preview's links work before it is kept and after it is replaced."""
    saved = environment.head.reward
    if reward == saved.spec:
        return saved
    version = RewardVersion(environment=environment, data=reward.plain())
    cache.set(_cache_key(environment, user, version.slug), version.data, PREVIEWS_KEPT_SECONDS)
    return version


def _cache_key(environment: Environment, user: User, slug: str) -> str:
    return f"preview:{environment.pk}:{user.pk}:{slug}"


def of_user(environment: Environment, user: User) -> list[RewardVersion]:
    """The valid drafts of all the user's tabs, the one that the editor opens first."""
    draft = environment.drafts.filter(user=user).first()
    rewards = draft.rewards if draft else []
    return [RewardVersion(environment=environment, data=data) for data in rewards]


def _draft_named(environment: Environment, slug: str, user: User) -> RewardVersion | None:
    for version in of_user(environment, user):
        if slug in ("draft", version.slug):
            return version
    data = cache.get(_cache_key(environment, user, slug))
    return RewardVersion(environment=environment, data=data) if data else None


def reward_named(environment: Environment, slug: str | int, user: User | None) -> RewardVersion:
    """By its number, by the slug of a draft of the user's, or "draft" for the latest of those."""
    if re.fullmatch("draft(-[0-9a-f]{12})?", str(slug)):
        draft = _draft_named(environment, str(slug), user) if user else None
        if draft:
            return draft
        raise InputError("You have no such draft. It may have been changed, saved or discarded.")
    number = int(slug) if str(slug).isdecimal() and len(str(slug)) < 10 else -1
    if found := environment.rewards.filter(number=number, number__gt=0).first():
        return found
    raise InputError(f"This environment has no reward version {quoted(str(slug))}.")
