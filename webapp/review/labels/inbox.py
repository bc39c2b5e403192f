"""Telling members of a mention, and of replies in their threads."""

import re

from django.db.models import Q, QuerySet

from environments.common.text import excerpt
from webapp.accounts.access import Access
from webapp.accounts.models import Project, User
from webapp.review.blinding import Visibility
from webapp.review.models import Annotation, Comment, Notice

QUOTED_CHARS = 300


def project_users(project: Project) -> QuerySet[User]:
    members = Q(pk__in=project.memberships.values("user"))
    return User.objects.filter(members | Q(is_superuser=True), is_active=True).order_by("username")


def find_mentions(text: str) -> set[str]:
    """A name may end in a full stop, and so may a sentence."""
    found = re.findall(r"(?<![\w@])@([\w.@+-]+)", text.lower())
    return {spelling for name in found for spelling in (name, name.rstrip(".-"))}


def notify(
    access: Access, annotation: Annotation, text: str, before: str = "", is_reply: bool = False
) -> None:
    named = find_mentions(text) - find_mentions(before)
    if not (named or is_reply):
        return
    involved = {annotation.author_id, *annotation.comments.values_list("author", flat=True)}
    Notice.objects.bulk_create(
        Notice(
            user=user,
            annotation=annotation,
            sender=access.author_name,
            is_mention=user.username.lower() in named,
            text=excerpt(text, QUOTED_CHARS),
        )
        for user in project_users(access.project)
        if user != access.user
        and (user.username.lower() in named or (is_reply and user.pk in involved))
    )


def withdraw(comment: Comment) -> None:
    """The notices of a reply that is being deleted."""
    told = Notice.objects.filter(annotation=comment.annotation_id, sender=comment.author_name)
    told.filter(text=excerpt(comment.text, QUOTED_CHARS)).delete()


def notices(visibility: Visibility) -> QuerySet[Notice]:
    """One about an annotation that is hidden from the user waits until that shows."""
    own = (
        Notice.objects.filter(user=visibility.access.user)
        if visibility.access.user
        else Notice.objects.none()
    )
    return own.filter(annotation__in=visibility.annotations)


def count_unread(access: Access) -> int:
    is_any = access.user and Notice.objects.filter(user=access.user, is_read=False).exists()
    return notices(Visibility(access)).filter(is_read=False).count() if is_any else 0
