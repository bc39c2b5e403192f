"""Plays one of TextArena's games for one player."""

from pathlib import Path
from typing import Any

import textarena
from textarena.envs.registration import ENV_REGISTRY

SETTINGS: dict[str, Any] = {}


class Game:
    def reset(self, task: Any, seed: int) -> str:
        """The task's own seed decides the game, and its prompt is how that game begins."""
        opening = self.begin(task["state"]["seed"])
        return "" if opening == task["prompt"] else opening

    def begin(self, seed: int) -> str:
        self.game, self.told = textarena.make(SETTINGS["id"]), ""
        self.game.reset(num_players=1, seed=seed)
        return self.news()

    def step(self, action: str) -> tuple[str, float, bool]:
        done, _ = self.game.step(action=action)
        if not done:
            return self.news(), 0, False
        rewards, details = self.game.close()
        reward, reason = rewards[0], details[0].get("reason")
        if isinstance(reward, str) and details[0].get("invalid_move"):
            # Countdown and a few others swap the reason and the reward of an invalid move.
            reward, reason = float(reason.removeprefix("Invalid Move:")), reward
        return reason or "The game is over.", reward, True

    def news(self) -> str:
        """Most games repeat their whole history each turn. The conversation has it already."""
        _, seen = self.game.get_observation()
        if not isinstance(seen, str):
            return "\n".join(message for _, message, *_ in seen).strip()
        new, self.told = seen.removeprefix(self.told), seen
        return new.strip()


def needs_nltk_data() -> bool:
    """It reads the game's code, since importing a word game fails without the data."""
    if SETTINGS["id"] not in ENV_REGISTRY:
        raise ValueError(f"TextArena has no game “{SETTINGS['id']}”. An id is like Sudoku-v0")
    *folders, module = ENV_REGISTRY[SETTINGS["id"]].entry_point.partition(":")[0].split(".")
    source = Path(textarena.__file__).parent.joinpath(*folders[1:], f"{module}.py").read_text()
    return "nltk" in source or "EnglishDictionary" in source


def describe(count: int, seed: int) -> dict[str, Any]:
    try:
        prompts = {each: Game().begin(each) for each in range(seed, seed + count)}
    except (AssertionError, ValueError) as error:
        if "player" not in str(error).lower():
            raise
        raise ValueError(f"only games for one player can be brought in ({error})") from error
    if Game().begin(seed) != prompts[seed]:
        raise ValueError("the game begins differently for one seed, so it cannot be a task")
    tasks = [
        {"id": f"seed-{each}", "prompt": prompt, "state": {"seed": each}, "seed": each}
        for each, prompt in prompts.items()
    ]
    return {"tasks": tasks}
