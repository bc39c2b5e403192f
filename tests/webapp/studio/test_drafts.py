import re
from html import unescape

import pytest
from django.core.cache import cache
from django.utils.html import strip_tags

from webapp.studio.models import Backfill


@pytest.fixture
def send(editor, environment):
    """Posts an editor's form with one part."""

    def post(where="draft/", pattern="a", form="first", **more):
        part = {"name": "mine", "type": "regex", "@type": "regex", "grader.pattern": pattern}
        data = {f"parts.0.{name}": value for name, value in part.items()}
        data |= {"parts@count": 1, "base": 1, "form": form, **more}
        return editor.post(f"/environments/{environment.pk}/reward/{where}", data)

    return post


@pytest.fixture
def shown(editor, environment):
    return lambda client=editor: client.get(f"/environments/{environment.pk}/reward/").text


def test_a_draft_is_its_author_s_and_is_kept_even_with_a_mistake(send, shown, member, client):
    send(pattern="(open")
    assert "(open</textarea>" in shown()
    client.force_login(member("viewer"), "django.contrib.auth.backends.ModelBackend")
    assert "(open" not in shown(client)


@pytest.mark.parametrize("ending", ["", "discard/"])
def test_a_late_request_does_not_bring_a_closed_draft_back(send, shown, ending):
    send(ending, pattern="b")
    send(pattern="late")
    assert "unsaved draft" not in shown()
    send(pattern="new", form="second")
    assert "unsaved draft" in shown()


def test_a_kept_draft_still_conflicts_with_a_later_save(send, shown, api, environment):
    send()
    theirs = {"parts": [{"name": "theirs", "grader": {"type": "exact"}}]}
    api("post", f"environments/{environment.pk}/versions/", {"reward": theirs})
    assert all(text in shown() for text in ("saved again", 'name="base" value="1"'))


def test_measuring_for_a_grader_ends_when_the_draft_drops_it(send, environment, recorded):
    recorded(environment, {1: ["A: 2"]})
    send("measure/", scope="free")
    send(**{"parts.0.weight": 2})
    assert Backfill.objects.count() == 1
    send(pattern="b")
    assert not Backfill.objects.exists()


@pytest.mark.either_database
def test_trying_an_answer_in_another_tab_leaves_the_draft(send, shown, editor):
    send(pattern="first tab")
    editor.defaults["HTTP_HX_TARGET"] = "preview"
    send(pattern="second tab", form="second", answer="Hm")
    assert "first tab" in shown()
    send(pattern="second tab", form="second", keep=1)
    assert "second tab" in shown()


def test_the_saved_outcome_stays_the_outcome_whatever_its_weight(shown):
    assert '<option value="1" selected>correct</option>' in shown()


def patterns(environment):
    """Of the user's draft, and then of those that are kept beside it."""
    draft = environment.drafts.get()
    rewards = [draft.reward, *(other["reward"] for other in draft.others.values())]
    return [reward and reward["parts"][0]["grader"]["pattern"] for reward in rewards]


def test_two_tabs_drafts_are_both_kept_until_the_user_chooses(send, shown, environment):
    assert "another tab" not in send(pattern="one", seen=0).text
    assert "another tab" in send(pattern="two", form="second", seen=0).text
    assert "another tab" in send(pattern="one more", seen=0).text
    assert patterns(environment) == ["one more", "two"]
    send("rival/", pattern="one more", seen=0, take="second")
    assert patterns(environment) == ["two", "one more"]
    assert all(text in shown() for text in ("two</textarea>", "another tab"))
    send("rival/", pattern="two", form="second", drop="first")
    assert patterns(environment) == ["two"]


def test_a_tab_that_was_opened_on_a_draft_goes_on_with_it(send, shown, environment):
    send(pattern="one")
    [seen] = re.findall(r'name="seen" value="(\d+)"', shown())
    assert "another tab" not in send(pattern="one more", form="second", seen=seen).text
    assert patterns(environment) == ["one more"]


@pytest.mark.parametrize("where", ["", "discard/", "draft/"])
def test_an_untouched_tab_does_not_wipe_another_s_draft(send, shown, environment, where):
    send("", pattern="saved", form="earlier")
    [seen] = re.findall(r'name="seen" value="(\d+)"', shown())
    send(pattern="mine", base=2, seen=seen)
    send(where, pattern="saved", form="second", base=2, seen=seen)
    assert patterns(environment) == ["mine"]


def links_through_the_draft(html):
    return {unescape(href) for href in re.findall(r'href="(/[^"]*draft[^"]*)"', html)}


@pytest.mark.parametrize("is_kept", [True, False])
@pytest.mark.either_database
def test_each_link_of_a_preview_shows_its_own_tab_s_draft(
    send, editor, environment, recorded, api, work, is_kept
):
    run = recorded(environment, {1: ["A: 2", "A: 0"]})
    tabs = {"first": ("2", "0.37"), "second": ("0", "0.81")}
    links = {}
    for form, (pattern, weight) in tabs.items():
        typed = {"pattern": pattern, "form": form, "seen": 0, "parts.0.weight": weight}
        if is_kept:
            send(**typed)
        send("measure/", scope="all", **typed)
        work()
        links[form] = links_through_the_draft(send("study/", **typed).text)
    if is_kept:
        cache.clear()  # as in another process
    for form, other in (("first", "second"), ("second", "first")):
        assert len(links[form]) == 5  # the run, two replays, Side by side and the behaviours
        assert any(link.startswith(f"/runs/{run.pk}/reward/") for link in links[form])
        pages = [editor.get(link) for link in links[form]]
        assert [page.status_code for page in pages] == [200] * 5
        texts = [strip_tags(page.text) for page in pages]
        assert sum(tabs[form][1] in text for text in texts) >= 3
        assert not any(tabs[other][1] in text for text in texts)


def test_a_draft_s_link_is_for_its_author_alone(send, environment, recorded, member, client):
    recorded(environment, {1: ["A: 2"]})
    slug = send("study/").context["question"].reward.slug
    client.force_login(member("viewer"), "django.contrib.auth.backends.ModelBackend")
    assert (
        client.get(f"/environments/{environment.pk}/reward/diff/?reward={slug}").status_code == 400
    )


def test_a_tab_with_a_mistake_previews_its_own_last_draft(send, environment, recorded):
    recorded(environment, {1: ["A: 2"]})
    send(pattern="one", seen=0)
    send(pattern="two", form="second", seen=0)
    [part] = send("study/", pattern="(", seen=0).context["reward"].parts
    assert part.grader.pattern == "one"
    untouched = send("study/", pattern="(", form="third", seen=0)
    assert untouched.context["reward"] == environment.head.reward.spec


def test_an_edit_leaves_the_measuring_for_another_tab_s_draft(send, environment, recorded):
    recorded(environment, {1: ["A: 2"]})
    send(seen=0)
    send("measure/", scope="free", seen=0)
    send(pattern="b", form="second", seen=0)
    assert Backfill.objects.count() == 1


def test_saving_in_one_tab_leaves_the_draft_that_it_had_displaced(send, environment):
    send(pattern="one", seen=0)
    send(pattern="two", form="second", seen=0)
    send("", pattern="two", form="second", seen=0)
    assert patterns(environment) == [None, "one"]
