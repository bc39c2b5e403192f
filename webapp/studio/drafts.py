"""Each person's draft of a reward, kept until it is saved or discarded."""

from typing import Any

from django.db import transaction

from environments.errors import InputError
from environments.text import quoted
from rewards.spec import Reward
from webapp.accounts.models import User
from webapp.catalog.models import Environment, RewardVersion
from webapp.studio import measuring
from webapp.studio.models import Draft


def find(environment: Environment, user: User | None) -> Draft | None:
    return environment.drafts.filter(user=user, typed__isnull=False).first() if user else None


@transaction.atomic
def keep(
    environment: Environment, user: User, form: str, base: int, typed: Any, reward: Reward | None
) -> None:
    """`form` names the open form, whose late requests must not bring a closed draft back."""
    draft, _ = Draft.objects.select_for_update().get_or_create(environment=environment, user=user)
    if draft.closed != form:
        is_as_saved = reward == environment.head.reward.spec
        draft.base, draft.typed = base, None if is_as_saved else typed
        draft.reward = None if is_as_saved else reward.plain() if reward else draft.reward
        draft.save()
        if reward:
            measuring.drop_outdated(environment, user, reward)


def close(environment: Environment, user: User, form: str) -> None:
    gone = {"typed": None, "reward": None, "closed": form}
    environment.drafts.update_or_create(user=user, defaults=gone)
    measuring.drop_outdated(environment, user, None)


def unsaved(environment: Environment, reward: Reward) -> RewardVersion:
    saved = environment.head.reward
    if reward == saved.spec:
        return saved
    return RewardVersion(environment=environment, data=reward.plain())


def reward_named(environment: Environment, slug: str | int, user: User | None) -> RewardVersion:
    """By its number, or "draft" for the user's own."""
    if slug == "draft":
        if (draft := find(environment, user)) and draft.reward:
            return RewardVersion(environment=environment, data=draft.reward)
        raise InputError("You have no draft of this reward. It may have been saved or discarded.")
    number = int(slug) if str(slug).isdecimal() and len(str(slug)) < 10 else -1
    if found := environment.rewards.filter(number=number, number__gt=0).first():
        return found
    raise InputError(f"This environment has no reward version {quoted(str(slug))}.")
