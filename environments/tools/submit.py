from environments.tools.base import Tool, ToolContext, ToolOutput


class SubmitTool(Tool):
    """Finish the task. Give the answer, or say what you did."""

    name = "submit"
    uses_workspace = False
    may_write = False

    answer: str = ""

    def use(self, context: ToolContext) -> ToolOutput:
        context.submitted = self.answer
        return ToolOutput("Submitted.")
