from environments.tools.base import Bench, Output, Tool


class Submit(Tool):
    """Finish the task. Give the answer, or say what you did."""

    name = "submit"
    uses_workspace = False
    may_write = False

    answer: str = ""

    def use(self, bench: Bench) -> Output:
        bench.submitted = self.answer
        return Output("Submitted.")
