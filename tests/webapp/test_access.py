"""Every page and API route, by each method, as each role, as an outsider, and signed out."""

import re
from copy import deepcopy

import pytest
from django.db.models import F
from django.test import Client

from tests.samples import REWARD
from tests.webapp.world import TEST, task_file, undone
from webapp.accounts import projects, tokens
from webapp.accounts.access import RANKS
from webapp.accounts.models import Project
from webapp.api import urls as api_urls
from webapp.pages import urls as page_urls
from webapp.review.models import Annotation, Comment
from webapp.runs.models import Rollout, Run

V, R, E, O, A = "viewer", "reviewer", "editor", "owner", "administrator"  # noqa: E741
ANYONE, SIGNED_IN = "anyone", "signed in"

P, ENV = "projects/{project}", "environments/{environment}"
SUITE, SUITE_RUN = "suites/{suite}", "suite-runs/{suite_run}"
SUITE_PAGES = {
    f"{P}/suites/": {"get": V},
    **{f"{P}/suites/{page}/": {"get": E, "post": E} for page in ("new", "import")},
    **{f"{SUITE}/{page}": {"get": V} for page in ("", "compare/", "parts/", "runs/", "train/")},
    **{f"{SUITE}/{page}/": {"get": V, "post": E} for page in ("difficulty", "members", "settings")},
    f"{SUITE}/overlap/": {"get": V, "post": E},
    **{f"{SUITE}/overlap/{page}/": {"post": E} for page in ("set-aside", "cancel")},
    f"{SUITE}/parts/share/": {"get": V, "post": E},
    f"{SUITE}/launch/": {"get": E, "post": E},
    **{f"{SUITE}/{page}/": {"post": E} for page in ("audit", "validate", "versions/1/restore")},
    **{f"{SUITE}/difficulty/{page}/": {"post": E} for page in ("attempts", "undo")},
    f"{SUITE}/versions/1/train/train.py": {"get": V},
    f"{SUITE}/delete/": {"get": O, "post": O},
    f"{SUITE_RUN}/": {"get": V},
    **{f"{SUITE_RUN}/{page}/": {"post": E} for page in ("cancel", "retry")},
    "suite-runs/{suite_training}/finish/": {"post": E},
}
PAGES = {
    **SUITE_PAGES,
    "": {"get": SIGNED_IN},
    "healthz": {"get": ANYONE},
    "setup/x/": {"get": ANYONE, "post": ANYONE},
    "join/x/": {"get": ANYONE, "post": ANYONE},
    "sign-in/": {"get": ANYONE, "post": ANYONE},
    "sign-out/": {"post": ANYONE},
    **{f"oidc/{page}": {"get": ANYONE} for page in ("", "callback/")},
    **{f"{P}/{page}": {"get": V} for page in ("", "palette/")},
    **{f"{P}/start/{has}/": {"get": E, "post": E} for has in ("dataset", "reward")},
    f"{P}/webhooks/": {"get": A, "post": A},
    **{f"webhooks/{{webhook}}/{action}/": {"post": A} for action in ("test", "delete")},
    "reset/": {"get": ANYONE, "post": ANYONE},
    "reset/x/x/": {"get": ANYONE, "post": ANYONE},
    "oidc/change/": {"post": SIGNED_IN},
    "account/": {"get": SIGNED_IN, "post": SIGNED_IN},
    "account/password/": {"get": SIGNED_IN, "post": SIGNED_IN},
    "projects/new/": {"get": A, "post": A},
    f"{P}/rename/": {"post": O},
    f"{P}/team/": {"get": V, "post": O},
    "members/{member}/": {"post": O},
    "members/{member}/reset-link/": {"post": A},
    "invitations/{invitation}/withdraw/": {"post": O},
    f"{P}/tokens/": {"get": V, "post": V},
    "tokens/{token}/revoke/": {"post": V},
    f"{P}/system/": {"get": A, "post": A},
    f"{P}/models/": {"get": V},
    f"{P}/models/new/": {"get": A, "post": A},
    "models/{connection}/": {"get": A, "post": A},
    "models/{connection}/delete/": {"post": A},
    "models/{connection}/test/": {"post": E},
    f"{P}/agents/new/": {"get": E, "post": E},
    f"{P}/agents/unpack/": {"post": E},
    "agents/{agent}/": {"get": V, "post": E},
    "agents/{agent}/delete/": {"post": E},
    f"{P}/environments/": {"get": V},
    f"{P}/environments/new/": {"get": E, "post": E},
    f"{P}/environments/from-framework/": {"get": E, "post": E},
    f"{P}/environments/import/": {"get": E, "post": E},
    f"{ENV}/": {"get": V, "post": E},
    f"{ENV}/task/?id=1": {"get": V, "post": E},
    f"{ENV}/task/new/": {"get": E, "post": E},
    f"{ENV}/unpack/": {"post": E},
    f"{ENV}/generate/": {"get": E, "post": E},
    f"{ENV}/validate/": {"get": E, "post": E},
    f"{ENV}/harness/": {"get": V, "post": E},
    f"{ENV}/reward/": {"get": V, "post": E},
    f"{ENV}/reward/draft/": {"post": V},
    f"{ENV}/reward/discard/": {"post": V},
    f"{ENV}/reward/rival/": {"post": V},
    f"{ENV}/reward/request/": {"post": V},
    f"{ENV}/reward/study/": {"post": V},
    f"{ENV}/reward/measure/": {"post": V},
    f"{ENV}/reward/solved/": {"post": E},
    f"{ENV}/reward/diff/": {"get": V},
    f"{ENV}/compare/": {"get": V},
    "measurings/{measuring}/cancel/": {"post": E},
    "runs/{run}/reward/1/": {"get": V},
    "runs/{run}/unsolved/": {"get": V},
    "runs/{run}/unsolved/reward/1/": {"get": V},
    "rollouts/{rollout}/reward/1/": {"get": V},
    "rollouts/{rollout}/beside/{rollout}/": {"get": V},
    f"{ENV}/settings/": {"get": V, "post": E},
    f"{ENV}/versions/": {"get": V},
    f"{ENV}/versions/1/": {"get": V, "post": E},
    f"{ENV}/versions/1/duplicate/": {"post": E},
    f"{ENV}/versions/1/export/": {"get": V},
    f"{ENV}/upload/tasks/": {"get": E, "post": E},
    f"{ENV}/upload/attempts/": {"get": E, "post": E},
    "uploads/{upload}/": {"get": E, "post": E},
    "uploads/{upload}/cancel/": {"post": E},
    f"{P}/runs/": {"get": V},
    f"{ENV}/runs/": {"get": V},
    f"{ENV}/launch/": {"get": E, "post": E},
    "runs/{run}/": {"get": V},
    "runs/{run}/cancel/": {"post": E},
    "runs/{run}/retry/": {"post": E},
    "runs/{run}/regrade/": {"post": E},
    "runs/{run}/delete/": {"get": E, "post": E},
    f"{ENV}/delete/": {"get": O, "post": O},
    f"{ENV}/recordings/{{recording}}/delete/": {"get": O, "post": O},
    "uploads/{unwanted}/delete/": {"get": E, "post": E},
    "queues/{queue}/delete/": {"get": E, "post": E},
    "labels/{label}/delete/": {"get": E, "post": E},
    "labels/{label}/merge/": {"post": E},
    f"{P}/delete/": {"get": A, "post": A},
    "rollouts/{rollout}/": {"get": V},
    "rollouts/{rollout}/changes/": {"get": V},
    "rollouts/{rollout}/download/": {"get": V},
    "rollouts/{rollout}/fork/": {"get": E, "post": E},
    "rollouts/{rollout}/play/": {"get": E, "post": E},
    "rollouts/{rollout}/reference/": {"post": E},
    f"{ENV}/reward/reviewers/": {"get": V, "post": V},
    f"{ENV}/reward/behaviours/": {"get": V},
    f"{ENV}/reward/behaviours/keep/": {"post": V},
    f"{ENV}/reward/failures/adopt/": {"post": R},
    f"{ENV}/reward/failures/name/": {"post": E},
    f"{P}/runs/import/": {"get": E, "post": E},
    f"{P}/traces/retry/": {"post": E},
    f"{P}/traces/discard/": {"post": E},
    f"{P}/find/": {"get": V},
    f"{P}/find/act/": {"post": V},
    f"{P}/find/export/": {"get": V},
    "views/{view}/delete/": {"post": E},
    "rollouts/{rollout}/annotations/": {"post": R},
    "annotations/{annotation}/": {"get": V},
    f"{P}/inbox/": {"get": V, "post": V},
    f"{P}/review/": {"get": V},
    **{f"{P}/review/{page}/": {"get": E, "post": E} for page in ("import", "new", "ask")},
    **{f"{P}/review/{page}/": {"get": V} for page in ("failures", "agreement")},
    f"{P}/review/taxonomy/": {"get": V, "post": E},
    "queues/{queue}/": {"get": V, "post": E},
    "queues/{queue}/next/": {"get": R},
    "items/{item}/": {"get": V, "post": R},
    f"{ENV}/audit/": {"get": V, "post": E},
    f"{ENV}/reward/tests/": {"post": V},
    "runs/{audit}/findings/1/accept/": {"post": E},
    "runs/{audit}/findings/1/test/": {"post": E},
    "runs/{audit}/new-cases/": {"post": E},
    "acceptances/{acceptance}/withdraw/": {"post": E},
    "rollouts/{rollout}/test/": {"post": E},
    "annotations/{annotation}/test/": {"post": E},
    "reward-tests/{test}/delete/": {"post": E},
    f"{ENV}/train/": {"get": V, "post": E},
    f"{ENV}/versions/1/train/train.jsonl": {"get": V},
    **{f"trainings/{{training}}/{page}": {"get": V} for page in ("", "groups/")},
    **{f"trainings/{{training}}/{page}/": {"post": E} for page in ("keep", "finish", "resume")},
}

NAMED, MODEL, FILE = {"name": "New"}, {"name": "New", "model": "m"}, "a file"
GENERATOR = {"generator": {"source": "def generate(): pass"}}
SOLVED = {"solved": "never", "filing": "tag"}
# A worker, snapshots, a seat, a second run or a kind of failure.
NEEDING_MORE = ("snapshot/", "path=a", "act/", "runs={run}", "failures/adopt/")
# A rival, a file of labels, a place among the reviewers, a review, or an ended question.
NEEDING_MORE += ("preferences/", "annotations/import/", "/review/", "skip/", "settle/", "resume/")
NEEDING_ROLLOUTS = ("rollouts/annotate/", "queues/", "queues/ask/")
SAID, VERDICT = {"text": "Hm."}, {"verdict": "success"}
MEMBERS = {"environments": [{"environment": 10**9}]}  # which no project has
SHARING = {"part": "correct", "variant": "gone"}
SUITE_ROUTES = {
    "suites/": {"get": V, "post": (E, {**NAMED, **MEMBERS})},
    "suites/import/": {"post": (E, FILE)},
    f"{SUITE}/": {"get": V, "patch": E, "delete": O},
    f"{SUITE}/deletion/": {"get": O},
    f"{SUITE}/versions/": {"get": V, "post": (E, MEMBERS)},
    **{f"{SUITE}/{each}/": {"get": V} for each in ("board", "heatmap", "versions/1/train")},
    f"{SUITE}/versions/1/train/train.py": {"get": V},
    f"{SUITE}/runs/": {"get": V, "post": (E, {"policy": "noop"})},
    **{f"{SUITE}/{each}/": {"post": E} for each in ("audits", "validate", "trainings")},
    f"{SUITE}/overlap/": {"get": V, "post": E, "delete": E},
    f"{SUITE}/overlap/benchmark/": {"post": (E, FILE)},
    f"{SUITE}/overlap/pairs/": {"get": V},
    f"{SUITE}/overlap/set-aside/": {"post": E},
    f"{SUITE}/band/": {"get": V, "post": E},
    **{f"{SUITE}/band/{each}/": {"post": E} for each in ("attempts", "undo")},
    f"{SUITE}/parts/": {"get": V, "post": (E, SHARING)},
    f"{SUITE}/parts/preview/": {"post": (V, SHARING)},
    **{f"{SUITE_RUN}/{each}": {"get": V} for each in ("", "report/", "curves/")},
    **{f"{SUITE_RUN}/{each}/": {"post": E} for each in ("cancel", "retry")},
    "suite-runs/{suite_training}/finish/": {"post": E},
}
REFUSED_POSTS = ("suites/", f"{SUITE}/versions/", f"{SUITE}/parts/", f"{SUITE}/parts/preview/")
ROUTES = {  # a role, or a role and a body that the route accepts
    **SUITE_ROUTES,
    "": {"get": ANYONE},
    "schema/": {"get": ANYONE},
    "system/": {"get": A},
    "system/clear/": {"post": A},
    "tool-sets/": {"get": V},
    "graders/": {"get": V},
    "environments/": {"get": V, "post": (E, NAMED)},
    "environments/import/": {"post": (E, FILE)},
    "environments/contents/": {"post": (E, FILE)},
    f"{ENV}/contents/": {"get": V, "post": (E, FILE)},
    "environments/from-framework/": {"post": (E, {"source": "textarena:Sudoku-v0"})},
    f"{ENV}/": {"get": V, "patch": (E, NAMED), "delete": O},
    f"{ENV}/deletion/": {"get": O},
    "recordings/{recording}/": {"delete": O},
    "recordings/{recording}/deletion/": {"get": O},
    "uploads/{unwanted}/": {"get": E, "delete": E},
    **{f"{kind}s/{{{kind}}}/deletion/": {"get": E} for kind in ("run", "queue", "label")},
    "labels/{label}/merge/": {"post": (E, {"into": "{other_label}"})},
    "annotations/{annotation}/comments/{comment}/": {"delete": R},
    "project/deletion/": {"get": A},
    f"{ENV}/score/": {"post": (V, {"attempts": [{"task": 1, "completion": "A: 2"}]})},
    f"{ENV}/versions/": {"get": V, "post": (E, {"reward": REWARD})},
    f"{ENV}/versions/1/": {"get": V},
    f"{ENV}/versions/1/diff/": {"get": V},
    f"{ENV}/versions/1/restore/": {"post": E},
    f"{ENV}/versions/1/duplicate/": {"post": E},
    f"{ENV}/versions/1/export/": {"get": V},
    f"{ENV}/tasks/": {"get": V},
    f"{ENV}/tasks/overview/": {"get": V},
    f"{ENV}/tasks/bulk/": {"post": (E, {"tasks": {}, "action": "held_out"})},
    f"{ENV}/tasks/validate/": {"post": E},
    f"{ENV}/tasks/generate/": {"post": (E, GENERATOR)},
    f"{ENV}/tasks/generate/preview/": {"post": (E, GENERATOR)},
    f"{ENV}/tasks/upload/": {"post": (E, FILE)},
    f"{ENV}/recordings/": {"get": V},
    f"{ENV}/recordings/upload/": {"post": (E, FILE)},
    "uploads/{upload}/preview/": {"post": E},
    "uploads/{upload}/import/": {"post": E},
    "uploads/{upload}/cancel/": {"post": E},
    "runs/": {"get": V, "post": (E, {"policy": "noop"})},
    "runs/{run}/": {"get": V, "delete": E},
    "runs/{run}/cancel/": {"post": E},
    "runs/{run}/retry/": {"post": E},
    "runs/{run}/rollouts/": {"get": V},
    "runs/{run}/signs/": {"get": V},
    "runs/{run}/unsolved/": {"get": V},
    "rollouts/{rollout}/": {"get": V},
    "runs/{run}/regrade/": {"post": E},
    "rollouts/{rollout}/snapshot/": {"get": V},
    "rollouts/{rollout}/file/?path=a": {"get": V},
    "rollouts/{rollout}/log/": {"get": V},
    "rollouts/{rollout}/fork/": {"post": (E, {"step": 1, "policy": "noop"})},
    "rollouts/{rollout}/act/": {"post": (E, {"step": 1})},
    "rollouts/{rollout}/reference/": {"post": E},
    f"{ENV}/reward/preview/": {"post": V},
    f"{ENV}/reward/measure/": {"post": V},
    f"{ENV}/reward/solved/": {"post": (E, SOLVED)},
    f"{ENV}/reward/request/": {"post": (V, {"grader": {"type": "ranking", "model": "m"}})},
    f"{ENV}/compare/?runs={{run}}": {"get": V},
    "measurings/{measuring}/": {"get": V},
    "measurings/{measuring}/cancel/": {"post": E},
    "rollouts/{rollout}/exchanges/?part=correct": {"get": V},
    "runs/import/": {"post": (E, FILE)},
    "traces/": {"get": V, "delete": E},
    "traces/retry/": {"post": E},
    f"{ENV}/reward/check/": {"post": V},
    f"{ENV}/reward/fit/": {"post": V},
    f"{ENV}/reward/behaviours/": {"post": V},
    f"{ENV}/reward/failures/": {"post": V},
    f"{ENV}/reward/failures/adopt/": {"post": (R, {"kind": "gone", "label": "New"})},
    **{path: {"get": V} for path in ("rollouts/", "rollouts/export/?kind=csv", "inbox/")},
    **{path: {"get": V} for path in ("failures/", "agreement/")},
    "rollouts/annotate/": {"post": (R, {"filter": {}, **SAID})},
    "views/": {"get": V, "post": (R, {**NAMED, "filter": {}})},
    "views/{view}/": {"delete": E},
    "rollouts/{rollout}/annotations/": {"get": V, "post": (R, SAID)},
    "rollouts/{rollout}/preferences/": {"post": (R, {"rival": "{rollout}", "verdict": "a"})},
    "annotations/import/": {"post": (E, FILE)},
    "annotations/{annotation}/": {"get": V, "put": (R, SAID), "delete": R},
    "annotations/{annotation}/comments/": {"post": (R, SAID)},
    "annotations/{annotation}/resolve/": {"post": R},
    "labels/": {"get": V, "post": (E, NAMED)},
    "labels/{label}/": {"put": (E, NAMED), "delete": E},
    "inbox/read/": {"post": V},
    "queues/": {"get": V, "post": (E, NAMED)},
    "queues/ask/": {
        "post": (E, {"filter": {}, "question": "So?", "label": "New", "connection": "{connection}"})
    },
    "queues/{queue}/": {"get": V, "patch": (E, NAMED), "delete": E},
    "queues/{queue}/items/": {"get": V, "post": E},
    "queues/{queue}/next/": {"post": R},
    "queues/{asking}/cancel/": {"post": E},
    "queues/{asking}/resume/": {"post": E},
    "items/{item}/review/": {"post": (R, VERDICT)},
    "items/{item}/skip/": {"post": R},
    "items/{item}/settle/": {"post": (R, VERDICT)},
    f"{ENV}/audits/": {"get": V, "post": E},
    "audits/{audit}/": {"get": V},
    "audits/{audit}/findings/1/accept/": {"post": (E, {"reason": "Known."})},
    "audits/{audit}/findings/1/reward-test/": {"post": E},
    "audits/{audit}/new-cases/": {"post": E},
    f"{ENV}/acceptances/": {"get": V},
    "acceptances/{acceptance}/": {"delete": E},
    f"{ENV}/reward-tests/": {"get": V, "post": (E, TEST)},
    f"{ENV}/reward-tests/run/": {"post": V},
    "reward-tests/{test}/": {"delete": E},
    "rollouts/{rollout}/reward-test/": {"post": (E, {"expects": "at_most"})},
    "annotations/{annotation}/reward-test/": {"post": E},
    **{f"{ENV}/versions/1/train/{name}": {"get": V} for name in ("", "train.py")},
    "trainings/": {"get": V, "post": E},
    "trainings/{training}/": {"get": V, "patch": (E, {"keep_share": 0})},
    "trainings/{training}/groups/": {"get": V},
    "trainings/{training}/finish/": {"post": E},
    "trainings/{training}/resume/": {"post": E},
    "trainings/{training}/score/": {"post": (E, {"attempts": [{"task": 1, "completion": ""}]})},
    "trainings/{training}/episodes/": {"post": (E, {"task": 1})},
    "episodes/{episode}/step/": {"post": (E, {"number": 9})},
    "episodes/{episode}/finish/": {"post": E},
    "episodes/{episode}/close/": {"post": E},
    "project/": {"get": V, "patch": (O, NAMED), "delete": A},
    "projects/": {"post": (A, NAMED)},
    "members/": {"get": V},
    "members/{member}/": {"patch": (O, {"role": "editor"}), "delete": O},
    "invitations/": {"get": O, "post": O},
    "invitations/{invitation}/": {"delete": O},
    "tokens/": {"get": V, "post": (V, NAMED)},
    "tokens/{token}/": {"delete": V},
    "webhooks/": {"get": A, "post": (A, {**NAMED, "url": "https://hooks.example.org/a"})},
    "webhooks/{webhook}/": {"delete": A},
    "webhooks/{webhook}/test/": {"post": A},
    "connections/": {"get": V, "post": (A, MODEL)},
    "connections/{connection}/": {"put": (A, {**MODEL, "key": ""}), "delete": A},
    "connections/{connection}/test/": {"post": E},
    "agents/": {"get": V, "post": (E, {"name": "New", "command": "true"})},
    "agents/{agent}/": {"put": (E, {"name": "New", "command": "true"}), "delete": E},
    "rollouts/{rollout}/requests/": {"get": V},
}
NEEDING_FINDINGS = (
    "new-cases/",
    "reviewers/",
    "behaviours/keep/",
    "failures/adopt/",
    "failures/name/",
)
METHODS = ("get", "post", "put", "patch", "delete")
VISITORS = [
    pytest.param([A], id=A),
    pytest.param(
        [*(rank for rank in RANKS if rank != A), "outsider", "signed out"],
        id="all others",
        marks=pytest.mark.either_database,
    ),
]


def allows(need, visitor):
    return visitor in RANKS and RANKS.index(visitor) >= RANKS.index(need)


@pytest.mark.parametrize(("table", "urls"), [(PAGES, page_urls), (ROUTES, api_urls)])
def test_the_tables_here_cover_every_route(table, urls):
    paths = [re.sub(r"\{\w+\}", "1", path.partition("?")[0]) for path in table]
    assert [p for p in urls.urlpatterns if not any(p.resolve(path) for path in paths)] == []


@pytest.mark.slow
@pytest.mark.parametrize("visitors", VISITORS)
def test_each_visitor_gets_the_status_for_their_role(world, project, member, visitors):
    for visitor in visitors:
        user = None if visitor == "signed out" else member(visitor)
        assert wrong_page_statuses(world, project, user, visitor) == {}, visitor
        assert wrong_api_statuses(world, project, user, visitor) == {}, visitor


def wrong_page_statuses(world, project, user, visitor):
    if visitor == "outsider":
        projects.create("Elsewhere", user)
    if visitor in RANKS:
        world["token"] = tokens.create(project, user, "Mine")[0].pk
    form = {"base": 1, "name": "New", "role": "editor", **SOLVED}
    form |= {"reason": "Known.", "expects": "at_most", "text": "Hm.", "keep_share": 1}
    form["into"] = world["other_label"]
    wrong, client = {}, Client()
    if user:
        client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    cookies = deepcopy(client.cookies)
    for pattern, needs in PAGES.items():
        for method in ("get", "post"):
            client.cookies, need = deepcopy(cookies), needs.get(method)
            arguments = [f"/{pattern.format(**world)}", *([form] if method == "post" else [])]
            response = undone(getattr(client, method), *arguments)
            sent_to_sign_in = response.get("Location", "").startswith("/sign-in/?next=")
            found = "sign in" if sent_to_sign_in else response.status_code
            if need is None:
                expected = {405, 403} if pattern == "healthz" else {405}
            elif need == ANYONE:
                may_lack = re.search("/x/|healthz|oidc", pattern)
                expected = {200, 302, 404, 503} if may_lack else {200, 302}
            elif not user:
                expected = {"sign in"}
            elif pattern.startswith("oidc"):  # no provider is set
                expected = {404}
            elif need == SIGNED_IN or allows(need, visitor):
                is_unfitted = method == "post" and pattern.endswith(NEEDING_FINDINGS)
                is_unfitted = is_unfitted or pattern.endswith("parts/share/")
                expected = {400} if is_unfitted else {200, 204, 302}
            else:
                expected = {404} if visitor == "outsider" and "{" in pattern else {403}
            if found not in expected:
                wrong[method, pattern] = found
    return wrong


def wrong_api_statuses(world, project, user, visitor):
    """The outsider owns another project, and so is stopped by whose the object is, not by role."""
    headers, rank = {}, visitor
    if user:
        if visitor == "outsider":
            project, rank = projects.create("Elsewhere", user), O
        else:
            world["token"] = tokens.create(project, user, "Mine")[0].pk
        headers = {"Authorization": f"Bearer {tokens.create(project, user, 'In use')[1]}"}
        Annotation.objects.update(author=user, author_name=user.username)
        Comment.objects.update(author=user)
    wrong, client = {}, Client(headers=headers)
    for pattern, needs in ROUTES.items():
        for method in METHODS:
            need, body = (
                needs[method] if isinstance(needs.get(method), tuple) else (needs.get(method), {})
            )
            launches = method == "post" and pattern in ("runs/", "trainings/")
            body = {**body, "environment": world["environment"]} if launches else body
            if isinstance(body, dict):
                body = {k: v.format(**world) if isinstance(v, str) else v for k, v in body.items()}
            options = {"data": body, "content_type": "application/json"} if method != "get" else {}
            options = {"data": {"file": task_file()}} if body == FILE else options
            send = getattr(client, method)
            response = undone(send, f"/api/v1/{pattern.format(**world)}", **options)
            if need is None:
                expected = {405}
            elif need == ANYONE:
                expected = {200}
            elif not headers:
                expected = {401}
            elif not allows(need, rank):
                expected = {403}
            elif visitor == "outsider" and ("{" in pattern or launches):
                expected = {404}
            elif (visitor == "outsider" and pattern in NEEDING_ROLLOUTS and method != "get") or (
                visitor == "outsider" and "export/" in pattern
            ):
                expected = {400}
            elif pattern.endswith("new-cases/"):
                expected = {400}  # that audit offers none
            elif pattern.startswith("episodes/") and pattern.endswith(("step/", "finish/")):
                expected = {409}  # it is out of turn, so no worker is waited for
            elif method == "delete" and pattern in ("runs/{run}/", f"{ENV}/"):
                expected = {409}  # it has annotations
            elif (method, pattern) in (("delete", "project/"), ("get", "project/deletion/")):
                expected = {400}  # it is the first
            elif method == "post" and pattern.endswith("contents/"):
                expected = {400}  # the file holds tasks, and no first line for the rest
            elif method == "post" and pattern in REFUSED_POSTS:
                expected = {400}  # its member or variant does not exist
            elif pattern.endswith("generate/preview/"):
                expected = {503}  # it needs a worker
            else:
                lacks = pattern.endswith(NEEDING_MORE) and not pattern.startswith("trainings/")
                expected = {400} if lacks else {200, 201, 202, 204}
            if response.status_code not in expected:
                wrong[method, pattern] = response.status_code
    return wrong


def test_lists_hold_nothing_of_another_project(world, member):
    elsewhere = Project.objects.create(name="Elsewhere")
    client = Client(
        headers={"Authorization": f"Bearer {tokens.create(elsewhere, member(A), 'x')[1]}"}
    )
    lists = ("environments", "runs", "members", "invitations", "connections", "rollouts")
    lists += ("views", "queues", "inbox", "trainings", "tokens")
    counts = [client.get(f"/api/v1/{name}/").json()["count"] for name in lists]
    assert counts == [0] * 10 + [1]


def test_only_an_owner_revokes_another_s_token(world, editor):
    assert editor.post(f"/tokens/{world['token']}/revoke/").status_code == 404


@pytest.mark.slow
@pytest.mark.either_database
def test_no_route_shows_a_blind_reviewer_a_reward(world, person, api):
    """Each scored rollout is given an unusual reward, which is then looked for."""
    Rollout.objects.filter(run=world["run"], state="scored").update(reward=14.65)
    Run.objects.filter(pk=world["run"]).update(reward_sum=F("scored") * 14.65, revision=999)
    editor = person("blind", E)

    def showing():
        requests = [(editor.pages.get, f"/{each}") for each in PAGES if "get" in PAGES[each]]
        requests += [(editor.client.get, f"/api/v1/{each}") for each in ROUTES]
        with_run = f"runs={world['run']}&run={world['run']}"
        found = set()
        for get, pattern in requests:
            path = pattern.format(**world)
            for address in (path, f"{path}?{with_run}") if "?" not in path else (path,):
                content = undone(lambda g, a: g(a).getvalue(), get, address)
                if re.search(rb"\b14\.6[45]", content):
                    found.add(pattern)
        return found

    assert len(showing()) >= 6
    api("post", "queues/", {"name": "Blind", "hides_reward": True, "reviewers": ["blind"]})
    assert showing() == set()
