import asyncio
from datetime import timedelta

from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from webapp.work import shared_limits
from webapp.work.models import LimitShare
from webapp.work.shared_limits import SharedLimit, fair_shares


@given(st.lists(st.integers(0, 30), min_size=1, max_size=8), st.integers(1, 40))
def test_shares_fill_the_limit_evenly_and_everyone_gets_a_turn(wanted, limit):
    turns = [fair_shares(wanted, limit, turn) for turn in range(len(wanted))]
    for shares in turns:
        used = list(map(min, shares, wanted))
        assert (sum(shares), sum(used)) == (limit, min(limit, sum(wanted)))
        short = [share for share, want in zip(shares, wanted, strict=True) if share < want]
        assert min(short, default=limit) >= max(shares) - 1
    assert all(any(shares[n] for shares in turns) for n, want in enumerate(wanted) if want)


class Load:
    def __init__(self):
        self.open = self.most = 0

    async def keep_busy(self, allowance, done, count=10):
        async def one():
            while True:
                async with allowance.slot():
                    self.open += 1
                    self.most = max(self.most, self.open)
                    await asyncio.sleep(0.01)
                    self.open -= 1
                done.append(1)

        await asyncio.gather(*(one() for _ in range(count)))


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


def test_three_holders_take_turns_at_one_place(monkeypatch):
    monkeypatch.setattr(shared_limits, "TURN_SECONDS", 1)
    load, done = Load(), [[], [], []]

    async def main():
        tasks = [asyncio.create_task(load.keep_busy(SharedLimit("a", 1), own)) for own in done]
        await until(lambda: all(done) and tasks)

    asyncio.run(main())
    assert (load.most, LimitShare.objects.count()) == (1, 0)


def test_a_limit_that_is_set_or_lifted_reaches_work_under_way(monkeypatch):
    monkeypatch.setattr(shared_limits, "UNLIMITED_POLL_SECONDS", 0.05)
    load, limit = Load(), [None]

    async def main():
        allowance = SharedLimit("a", None, lambda: limit[0])
        task = asyncio.create_task(load.keep_busy(allowance, []))
        for limit[0], expected in ((None, 10), (3, 3), (None, 10)):
            await until(lambda n=expected: load.open == n and allowance.is_full == (n == 3))
        assert not task.done()

    asyncio.run(main())


def test_a_dead_holder_s_places_come_back():
    ends = timezone.now() + timedelta(seconds=0.5)
    LimitShare.objects.create(name="a", holder="0" * 32, wanted=2, held=2, expires=ends)

    async def enter():
        async with asyncio.timeout(60), SharedLimit("a", 2).slot():
            return timezone.now()

    assert asyncio.run(enter()) >= ends - timedelta(seconds=0.01)
