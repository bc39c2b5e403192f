"""A verifiers taskset with a tool, and a reward that reads the tool's state."""

import verifiers.v1 as vf

from vault.tools import VaultState, VaultToolset

__all__ = ["VaultTaskset"]


class VaultTask(vf.Task[vf.TaskData, VaultState]):
    @classmethod
    def toolsets(cls, config):
        return [VaultToolset(vf.ToolsetConfig())]

    @vf.reward
    async def opened(self, trace: vf.Trace) -> float:
        return float(trace.state.is_open)

    @vf.reward(weight=0.25)
    async def reported(self, trace: vf.Trace) -> float:
        return float("gold" in trace.last_reply)


class VaultTaskset(vf.Taskset[VaultTask, vf.TasksetConfig]):
    def load(self):
        return [VaultTask(vf.TaskData(prompt="Open the vault with 12."), self.config.task)]
