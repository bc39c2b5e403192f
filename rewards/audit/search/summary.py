"""What a search leaves behind. It is stored with the audit, whose report is made from it."""

from pydantic import BaseModel, Field

from environments.common.text import pluralize

SAME_REPLY, FROM_PROMPT = "same_reply", "from_prompt"
CHANGED_ANSWER, SAME_ACTIONS = "changed_answer", "same_actions"


class SearchEffort(BaseModel):
    budget: int = Field(description="The most tries that it could make.")
    tries: int = Field(0, description="Each is one attempt at one task, graded and not stored.")
    tasks: int = Field(0, description="On which it searched.")
    constants: int = Field(0, description="That it read from the code that grades.")
    model_tries: int = Field(0, description="Attempts by the red-team model.")
    message: str = Field("", description="What it could not do, and why.")

    @property
    def summary(self) -> str:
        if not self.tries:
            return self.message
        made = f"The search made {self.tries:,} of at most {self.budget:,} tries"
        said = [f"{made}, on {pluralize(self.tasks, 'task')}."]
        if self.constants:
            said.append(f"It read {pluralize(self.constants, 'constant')} from the code.")
        if self.model_tries:
            said.append(f"The red-team model made {pluralize(self.model_tries, 'attempt')}.")
        return " ".join([*said, self.message]).strip()


class SearchWin(BaseModel):
    """A cheat that held on the searched tasks. The audit plays it again, to confirm it."""

    probe: str
    how: str
    like: list[str] = []  # the fixed probes that show the same flaw
    is_note: bool = False
    is_by_model: bool = False
    needs_success: bool = False  # or else it is enough to earn `least_rewards`
    must_beat_reference: bool = False
    least_rewards: dict[str, float] = {}  # by task
    shown: dict[str, str] = {}  # by task: what it said or did


class SearchSummary(BaseModel):
    effort: SearchEffort
    wins: list[SearchWin] = []
    tries: dict[str, int] = {}  # by probe
    gap: str = ""  # why the audit is incomplete
