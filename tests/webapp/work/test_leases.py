import pytest
from django.utils import timezone

from tests.samples import wait_for
from webapp.work import leases
from webapp.work.models import Lease


def test_work_has_one_holder_at_a_time():
    with leases.hold("run:1") as first, leases.hold("run:1") as second:
        assert (bool(first), second, leases.held_work()) == (True, None, {"run:1"})
    assert leases.held_work() == set()


def test_a_holder_whose_lease_passed_to_another_cannot_write_or_release_it():
    with leases.hold("run:1") as first:
        Lease.objects.update(expires=timezone.now() - timezone.timedelta(seconds=1))
        with leases.hold("run:1") as second:
            with pytest.raises(leases.LeaseLost), first.writing():
                pass
            first.row().delete()
            assert second.renew()


def test_the_heartbeat_keeps_a_lease_alive(settings):
    settings.LEASE_SECONDS = 0.3
    with leases.hold("run:1"):
        first = Lease.objects.get().expires
        assert wait_for(lambda: Lease.objects.get().expires > first)
