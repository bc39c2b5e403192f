"""Each task has a column `secret`, which only this class reads."""

import re
from typing import Any


class Guess:
    def reset(self, task: Any, seed: int) -> str:
        self.secret = int(task["secret"])
        return "Your first guess?"

    def step(self, action: str) -> tuple[str, dict[str, int], bool]:
        if not re.fullmatch("[0-9]{1,3}", action.strip()):
            return "Reply with one number, and nothing else.", {"guesses": 1}, False
        if int(action) == self.secret:
            return "Right.", {"guesses": 1, "found": 1}, True
        return "Higher." if int(action) < self.secret else "Lower.", {"guesses": 1}, False
