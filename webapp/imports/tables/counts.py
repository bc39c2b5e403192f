"""What an import of tasks does, in numbers and in words."""

from pydantic import BaseModel, Field

from environments.common.text import pluralize


class ImportCounts(BaseModel):
    rows: int = 0
    new: int = 0
    replaced: int = 0
    unchanged: int = Field(0, description="Rows that the environment holds already.")
    skipped: int = Field(0, description="Rows that the mode “skip” leaves out.")
    removed: int = Field(0, description="Tasks that the mode “replace” removes.")
    held_out: int = Field(0, description="Rows whose task is held out afterwards.")
    to_hold_out: int | None = Field(None, description="How many the share asks for, if any.")
    renamed: int = Field(0, description="New tasks that get another id, since theirs is taken.")
    repeated: int = Field(0, description="New tasks with the prompt of a task that stays.")
    first_renamed: str = Field("", description="The id that the first of the renamed gets.")

    @property
    def summary(self) -> str:
        always = {"new": self.new, "replaced": self.replaced, "unchanged": self.unchanged}
        if_any = {"left out": self.skipped, "removed": self.removed}
        shown = always | {name: count for name, count in if_any.items() if count}
        listed = ", ".join(f"{count:,} {name}" for name, count in shown.items())
        if self.skipped == self.rows > 0:
            return f"{listed}."
        return f"{listed}; {self.held_out:,} of {self.rows:,} held out."

    @property
    def remarks(self) -> list[str]:
        remarks = []
        if self.renamed:
            remarks.append(
                f"Rows whose id another task has: {self.renamed:,}. Each is added beside that "
                f"task, under an id such as {self.first_renamed}."
            )
        if self.repeated:
            remarks.append(
                f"The environment already has the prompt of {pluralize(self.repeated, 'new task')}."
            )
        if self.to_hold_out not in (None, self.held_out):
            remarks.append(
                f"The share would be {self.to_hold_out:,}, but a task keeps the split that it has "
                "here or in the file, and equal prompts share one."
            )
        return remarks

    @property
    def message(self) -> str:
        imported = f"Imported {pluralize(self.new + self.replaced, 'task')}."
        return " ".join([imported, self.summary, *self.remarks])
