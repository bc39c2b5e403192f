import json

from environments.common.errors import ErrorKind
from environments.policies.base import EpisodeSpec
from environments.trajectory import ImportedScore, Origin, Step, Stop, ToolSpec, Trajectory
from rewards.grading.pipeline import GradingItem
from tests.samples import sums
from webapp.catalog import scoring


def test_what_a_worker_gets_is_what_the_request_had(environment):
    [task], harness = sums(1), environment.head.harness
    scores = {"theirs": ImportedScore(0.5, "Half right.")}
    origin = Origin("Be brief.", task.prompt, [ToolSpec("look", "Looks.", {})], scores)
    recorded = EpisodeSpec(
        task,
        recording=[Step("A: 2")],
        recorded_stop=Stop.TOKEN_LIMIT,
        origin=origin,
        environment_seed=7,
        own_tools=("put_files",),
    )
    broken = Trajectory(harness.system, task.prompt, [Step("A:")], Stop.ERROR, "It broke.")
    broken.error_kind = ErrorKind.STORE
    for item in GradingItem(recorded, "1"), GradingItem(EpisodeSpec(task, recording=[]), 2, broken):
        sent = json.loads(json.dumps(scoring._dump_item(item)))
        received = scoring._load_item(sent, harness, task)
        assert (received.episode, received.group) == (item.episode, item.group)
    played = received.trajectory
    assert played.error_kind == ErrorKind.STORE
    assert (played.steps, played.stop, played.error) == (broken.steps, Stop.ERROR, "It broke.")
