from environments.tools.base import Tool, ToolContext, ToolOutput


class CountLinesTool(Tool):
    """Count the lines of a text."""

    name = "count_lines"
    uses_workspace = False
    may_write = False

    text: str

    def use(self, context: ToolContext) -> ToolOutput:
        return ToolOutput(f"{len(self.text.splitlines())} lines")
