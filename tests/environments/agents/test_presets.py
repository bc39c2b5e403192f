"""The real packages fix a task of the bug-fixing example, against a scripted model."""

import json

import pytest

from environments.agents.presets import presets
from environments.storage.snapshots import diff_trees
from environments.trajectory import Stop
from rewards.folder import EnvironmentFolder
from tests.agents import play_agent
from tests.samples import ROOT, WHOLE
from tests.standin import turn

pytestmark = pytest.mark.slow

COMMANDS = [
    "cat storefront/paging.py",
    "sed -i 's|total // size|max(1, -(-total // size))|' storefront/paging.py",
    "sed -i 's/page + 1 < pages/page < pages/' storefront/listing.py",
    "python -m pytest -q",
]
RUN_SCRIPT = """python3 -c "
import json, os, runpy
own = runpy.run_path(os.environ['REWARDLAB_AGENT_DIR'] + '/agent.py', run_name='__main__')
print('\\n' + json.dumps({}))" """
# For each: its shell tool, its last turn, and a command that ends by printing the calls in its log.
AGENTS = {
    "mini-swe-agent": (
        ("bash", "command"),
        ("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}),
        presets()["mini-swe-agent"].command
        + """python3 -c "
import json
messages = json.load(open('/tmp/mini-swe-agent.json'))['messages']
calls = [c['function'] for m in messages for c in m.get('tool_calls') or ()]
print(json.dumps([(c['name'], json.loads(c['arguments'])) for c in calls]))" """,
    ),
    "smolagents": (
        ("bash", "command"),
        ("final_answer", {"answer": "Fixed."}),
        RUN_SCRIPT.format(
            "[(c.name, c.arguments) for s in own['agent'].memory.steps[1:] for c in s.tool_calls]"
        ),
    ),
    "openai-agents": (
        ("bash", "command"),
        None,
        RUN_SCRIPT.format(
            "[(i.raw_item.name, json.loads(i.raw_item.arguments)) "
            "for i in own['result'].new_items if i.type == 'tool_call_item']"
        ),
    ),
    "claude-code": (("Bash", "command"), None, ""),
    "codex": (("exec_command", "cmd"), None, ""),
}
CASES = [("openai-agents", "openai")]
if WHOLE:  # each of the others takes a minute or more to install
    CASES = [(name, each) for name in AGENTS for each in ("openai", "responses", "anthropic")]


@pytest.mark.parametrize(("name", "protocol"), CASES)
def test_it_fixes_the_bug_and_its_log_has_the_same_calls(runtime, standin, name, protocol):
    (tool, key), last, command = AGENTS[name]
    calls = [*((tool, {key: each}) for each in COMMANDS), *filter(None, [last])]
    waiting = iter(calls)

    def respond(request):
        call = next(waiting, None) if request.body.get("tools") else None
        return turn(request, "Next.", call, thought="Hm.") if call else turn(request, "Fixed.")

    standin.respond = respond
    folder = EnvironmentFolder.open(ROOT / "examples" / "bug-fixing")
    task, manifest = next(folder.tasks()), folder.manifest
    agent = presets()[name].model_copy(update={"command": command} if command else {})
    result = play_agent(
        runtime, standin, agent, task, manifest.reward, protocol, **manifest.harness.plain()
    )
    played = result.trajectory
    assert (played.stop, played.error) == (Stop.FINISHED, ""), played.steps[-1:]
    recorded = [(call.name, json.loads(call.arguments)) for _, call, _ in played.calls()]
    assert recorded == calls
    printed = played.steps[-1].agent_output
    if command:
        assert list(map(tuple, json.loads(printed.splitlines()[-1]))) == recorded
    else:  # it prints its log
        assert all(each.split("'")[-1] in printed for each in COMMANDS)
    steps, store = played.main_steps, runtime.store
    assert not any(step.rewritten or step.discarded for step in played.steps)
    assert "def page_count" in steps[0].results[0].content
    assert "2 passed" in steps[3].results[0].content
    changed = [list(diff_trees(store.tree(s.before), store.tree(s.after))) for s in steps]
    assert changed == [[], ["storefront/paging.py"], ["storefront/listing.py"], [], []]
    assert [each.value for each in result.examined.values()] == [1, pytest.approx(1, abs=0.6), 0]
