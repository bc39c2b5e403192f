"""An agent of the OpenAI Agents SDK with one tool, a shell. It runs in the task's sandbox."""

import os
import subprocess
from pathlib import Path

from agents import Agent, OpenAIResponsesModel, Runner, function_tool
from openai import AsyncOpenAI


def bash(command: str) -> str:
    """Run a shell command in the working directory, and give its exit status and output."""
    done = subprocess.run(
        command, shell=True, capture_output=True, text=True, errors="replace", timeout=300
    )
    return f"Exit status {done.returncode}\n{(done.stdout + done.stderr)[-16_000:]}"


if __name__ == "__main__":
    # The SDK would take the “Qwen” of a bare “Qwen/Qwen3-8B” for a provider.
    model = OpenAIResponsesModel(os.environ["REWARDLAB_MODEL"], AsyncOpenAI())
    agent = Agent(name="Agent", model=model, tools=[function_tool(bash)])
    task = Path(os.environ["REWARDLAB_PROMPT_FILE"]).read_text()
    result = Runner.run_sync(agent, task, max_turns=10_000)  # the harness has the limit
    print(result.final_output)
