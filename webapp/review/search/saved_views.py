"""Saved views: a filter with a name, for the whole project."""

from django.core.exceptions import PermissionDenied

from environments.common.config import Config
from environments.common.errors import InputError
from rewards.folder import Name
from webapp.accounts.access import Access
from webapp.review.models import SavedView
from webapp.review.search.filters import RolloutSearch

MAX_VIEWS = 200


class NewView(Config):
    name: Name
    filter: RolloutSearch


def save(access: Access, given: NewView) -> SavedView:
    """One of the same name is replaced."""
    views = access.project.views
    if view := views.filter(name=given.name).first():
        _check(access, view)
    elif views.count() >= MAX_VIEWS:
        raise InputError(f"A project can have {MAX_VIEWS} saved views at most.")
    view = view or SavedView(project=access.project, author=access.user, name=given.name)
    view.filter = given.filter.plain()
    view.save()
    return view


def delete(access: Access, view: SavedView) -> None:
    _check(access, view)
    view.delete()


def _check(access: Access, view: SavedView) -> None:
    if view.author != access.user and not access.can_edit:
        raise PermissionDenied("That view is someone else’s, so only an editor can change it.")
