"""Making sure that all who share a database have the same secret key.

Without REWARDLAB_SECRET_KEY, each data folder makes up a key of its own. A second host, or a
container that has lost its folder, could then not read the model keys that the first has stored.
"""

from django.conf import settings
from django.utils.crypto import salted_hmac

from environments.common.errors import InputError
from webapp.work import storage
from webapp.work.models import StoreStatus


def check() -> None:
    """A key that the operator has set is taken as meant, and replaces the one that was noted."""
    noted = storage.get_store_status().secret_digest
    own = salted_hmac("rewardlab secret key", "", algorithm="sha256").hexdigest()
    if noted == own:
        return
    if noted and settings.HAS_DATABASE_URL and not settings.HAS_GIVEN_SECRET_KEY:
        raise InputError(
            "this database is used with another secret key than the one in this data folder. Set "
            "REWARDLAB_SECRET_KEY on every host, to what the file secret-key holds in the first "
            "host's data folder. If that is lost, set a new one, and enter the model keys again."
        )
    StoreStatus.objects.update(secret_digest=own)
