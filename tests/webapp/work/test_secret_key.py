import pytest

from environments.common.errors import InputError
from webapp.cli import install


def test_a_host_that_has_made_up_its_own_key_does_not_join_a_shared_database(settings):
    settings.HAS_DATABASE_URL, settings.HAS_GIVEN_SECRET_KEY = True, False
    assert install.prepare() == install.prepare()
    settings.SECRET_KEY = "that of another data folder"
    with pytest.raises(InputError, match="Set REWARDLAB_SECRET_KEY on every host"):
        install.prepare()
    assert install.prepare(needs_secret_key=False)  # so a backup can always be made
    settings.HAS_GIVEN_SECRET_KEY = True
    assert install.prepare()
