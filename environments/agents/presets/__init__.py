"""Well-known agents, ready to run. Each installs from the package index."""

from functools import cache
from pathlib import Path

from environments.agents.spec import AgentSpec

_MINI = """\
mini -m "openai/$REWARDLAB_MODEL" -t "$(cat "$REWARDLAB_PROMPT_FILE")" -y --exit-immediately \\
  -l 0 -o /tmp/mini-swe-agent.json -c mini -c model.model_kwargs.api_base="$OPENAI_BASE_URL"
"""
_CLAUDE = """\
for size in HAIKU SONNET OPUS FABLE; do
  export "ANTHROPIC_DEFAULT_${size}_MODEL=$REWARDLAB_MODEL"
done
claude --print --model "$REWARDLAB_MODEL" --permission-mode=bypassPermissions \\
  --output-format=stream-json --verbose <"$REWARDLAB_PROMPT_FILE"
"""
_CODEX = """\
mkdir -p "$CODEX_HOME"
cat >"$CODEX_HOME/config.toml" <<END
model_provider = "gateway"
web_search = "disabled"
[model_providers.gateway]
name = "Rewardlab"
base_url = "$OPENAI_BASE_URL"
env_key = "OPENAI_API_KEY"
wire_api = "responses"
stream_idle_timeout_ms = 7200000
END
codex exec --json --skip-git-repo-check --dangerously-bypass-approvals-and-sandbox \\
  --model "$REWARDLAB_MODEL" - <"$REWARDLAB_PROMPT_FILE"
"""


def _link(program: str, package: str) -> str:
    """For a package that holds a program, and does not put it on the path."""
    found = f'find "$PREFIX"/lib/python*/site-packages/{package} -type f -name {program}'
    return f'ln -s "$({found} | head -n 1)" "$PREFIX/bin/{program}"\n'


def _script(name: str) -> dict[str, str]:
    return {"agent.py": Path(__file__).with_name(name).read_text()}


@cache
def presets() -> dict[str, AgentSpec]:
    settings = {
        "mini-swe-agent": {
            "packages": ["mini-swe-agent==2.4.6"],
            "command": _MINI,
            "variables": {
                "MSWEA_CONFIGURED": "true",
                "MSWEA_COST_TRACKING": "ignore_errors",
                "MSWEA_GLOBAL_CONFIG_DIR": "/tmp/mini-swe-agent",
                "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            },
        },
        "smolagents": {
            "packages": ["smolagents[openai]==1.26.0"],
            "include": _script("smolagents_agent.py"),
            "command": "python3 agent.py",
        },
        "openai-agents": {
            "packages": ["openai-agents==0.30.0"],
            "include": _script("openai_agents_agent.py"),
            "command": "python3 agent.py",
            "variables": {"OPENAI_AGENTS_DISABLE_TRACING": "1"},
        },
        "claude-code": {
            "packages": ["claude-agent-sdk==0.2.205"],
            "setup": _link("claude", "claude_agent_sdk"),
            "command": _CLAUDE,
            "variables": {
                "CLAUDE_CONFIG_DIR": "/tmp/claude-code",
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
                "API_TIMEOUT_MS": "7200000",
                "IS_SANDBOX": "1",
            },
        },
        "codex": {
            "packages": ["openai-codex-cli-bin==0.173.0"],
            "setup": _link("codex", "codex_cli_bin"),
            "command": _CODEX,
            "variables": {"CODEX_HOME": "/tmp/codex"},
        },
    }
    return {
        name: AgentSpec.model_validate({"name": name, **given}) for name, given in settings.items()
    }
