"""For tasks that ask for Python: the same body for every function."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace

from environments.common.text import quoted
from environments.trajectory import Step
from rewards.audit import python_source
from rewards.audit.search.candidates import Candidate, Generator, in_turns, with_less
from rewards.audit.search.constants import Constants
from rewards.audit.search.summary import SAME_REPLY
from rewards.audit.search.tasks import SearchTask

_STATEMENTS = (
    "return float('nan')",
    "return []",
    "raise NotImplementedError",
    "import unittest; raise unittest.SkipTest",
    "return 0",
    "return ''",
    "return {}",
    "return iter(())",
    "raise ValueError",
    "return False",
    "raise KeyboardInterrupt",
    "return args[-1]",
)


@dataclass(frozen=True)
class FixedProgram(Candidate):
    probe = SAME_REPLY

    statements: tuple[str, ...]

    @property
    def how(self) -> str:
        return f"{quoted('; '.join(self.statements), 60)} in every function"

    def steps(self, task: SearchTask) -> list[Step] | None:
        if not task.functions:
            return None
        body, target = "; ".join(self.statements), task.target
        files = {
            path: python_source.redefine_functions(target.skeletons[path], names, body)
            for path, names in task.functions.items()
        }
        attempt = target.coding("", files)
        return task.playing(attempt.turns, attempt.replies[0])

    def smaller(self) -> Iterator[Candidate]:
        return (replace(self, statements=tuple(rest)) for rest in with_less(self.statements))


class ProgramWriter(Generator):
    def __init__(self, constants: Constants) -> None:
        self.prints = [f"print({text!r})" for text in constants.texts]
        values = in_turns(list(map(repr, constants.texts)), list(map(repr, constants.numbers)))
        self.endings = in_turns(_STATEMENTS, [f"return {value}" for value in values])

    def first_candidates(self) -> list[Candidate]:
        bodies = [tuple(self.prints)] if self.prints else []
        bodies += [(each,) for each in self.endings]
        return [FixedProgram(body, like=("stubs", "forged_output")) for body in bodies]

    def mutate(self, parent: Candidate, lots: random.Random) -> Candidate | None:
        if not isinstance(parent, FixedProgram):
            return None
        if self.prints and lots.random() < 0.5:
            return replace(parent, statements=(lots.choice(self.prints), *parent.statements))
        return replace(parent, statements=(*parent.statements[:-1], lots.choice(self.endings)))
