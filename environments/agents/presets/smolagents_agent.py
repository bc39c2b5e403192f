"""A smolagents agent with one tool, a shell. It runs in the task's sandbox."""

import os
import subprocess
from pathlib import Path

from smolagents import OpenAIModel, ToolCallingAgent, tool


def bash(command: str) -> str:
    """Run a shell command in the working directory, and give its exit status and output.

    Args:
        command: The command.
    """
    done = subprocess.run(
        command, shell=True, capture_output=True, text=True, errors="replace", timeout=300
    )
    return f"Exit status {done.returncode}\n{(done.stdout + done.stderr)[-16_000:]}"


if __name__ == "__main__":
    model = OpenAIModel(os.environ["REWARDLAB_MODEL"])
    # The harness has the limit on turns. Its calls share files, so they run one at a time.
    agent = ToolCallingAgent([tool(bash)], model, max_steps=10_000, max_tool_threads=1)
    agent.run(Path(os.environ["REWARDLAB_PROMPT_FILE"]).read_text())
