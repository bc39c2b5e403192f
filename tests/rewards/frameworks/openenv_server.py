"""An OpenEnv server for one session at a time, in the Python that has OpenEnv."""

import sys

import uvicorn
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app


class Move(Action):
    by: int


class Place(Observation):
    at: int


class Walk(Environment):
    def reset(self, seed=0, **_):
        self.at = seed
        return Place(at=self.at)

    def step(self, action, **_):
        self.at += action.by
        return Place(
            at=self.at, reward=1 if self.at == 0 else -abs(self.at) / 10, done=self.at == 0
        )

    @property
    def state(self):
        return State()


uvicorn.run(create_fastapi_app(Walk, Move, Place), port=int(sys.argv[1]), log_level="error")
