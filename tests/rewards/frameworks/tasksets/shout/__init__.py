"""A verifiers taskset that is answered in one reply."""

import verifiers.v1 as vf

__all__ = ["ShoutTaskset"]


class ShoutData(vf.TaskData):
    answer: str


class ShoutTask(vf.Task[ShoutData]):
    @vf.reward(weight=2.0)
    async def right(self, trace: vf.Trace) -> float:
        return float(trace.last_reply == self.data.answer)

    @vf.reward(weight=-0.5)
    async def manners(self, trace: vf.Trace) -> dict[str, float]:
        swears = {"swearing": 3.0} if "darn" in trace.last_reply else {}
        return {"length": len(trace.last_reply) / 10, **swears}

    @vf.metric
    async def turns(self, trace: vf.Trace) -> float:
        return trace.num_turns


class ShoutTaskset(vf.Taskset[ShoutTask, vf.TasksetConfig]):
    def load(self):
        for word in ("red", "green"):
            data = ShoutData(prompt=word, system_prompt="Shout it.", answer=word.upper())
            yield ShoutTask(data, self.config.task)
