"""Which HTTP status each kind of refusal has. Pages and the API both use this table."""

from django.core.exceptions import PermissionDenied
from pydantic import ValidationError

from environments.common.errors import InputError, explain_error
from webapp.catalog.versions import Conflict
from webapp.review.blinding import RewardHidden
from webapp.work.workers import RETRY_AFTER, WorkerUnavailable

REFUSALS = (InputError, ValidationError, PermissionDenied)
_STATUSES: dict[type[Exception], int] = {
    PermissionDenied: 403,
    RewardHidden: 403,
    Conflict: 409,
    WorkerUnavailable: 503,
}


def status_of(error: Exception) -> int:
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status
    return 400


def headers_for(status: int) -> dict[str, str]:
    return RETRY_AFTER if status == 503 else {}


def reason_of(error: Exception) -> str:
    return explain_error(error) if isinstance(error, ValidationError) else str(error)
