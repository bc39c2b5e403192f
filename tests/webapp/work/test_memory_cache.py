import pytest

from webapp.work import memory_cache
from webapp.work.memory_cache import CacheSection


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    memory_cache.clear()
    monkeypatch.setattr(memory_cache, "MAX_BYTES", 10)


def test_a_value_is_made_once_for_each_revision_and_replaces_the_older():
    texts = CacheSection(5, len)
    assert texts.get_or_make("run", 1, lambda: "old") == "old"
    assert texts.get_or_make("run", 1, lambda: "new") == "old"
    assert texts.get_or_make("run", 2, lambda: "new") == "new"
    assert texts.get("run", 1) is None


def test_the_least_recently_used_of_any_section_makes_room():
    first, second = CacheSection(5, len), CacheSection(5, len)
    first.put("a", 1, "aaaa")
    first.put("b", 1, "bbbb")
    first.get("a", 1)
    second.put("a", 1, "cccc")
    assert (first.get("a", 1), first.get("b", 1), second.get("a", 1)) == ("aaaa", None, "cccc")


def test_a_full_section_drops_only_its_own():
    other, single = CacheSection(5, len), CacheSection(1, len)
    other.put("a", 1, "a")
    single.put("b", 1, "b")
    single.put("c", 1, "c")
    assert (other.get("a", 1), single.get("b", 1), single.get("c", 1)) == ("a", None, "c")
