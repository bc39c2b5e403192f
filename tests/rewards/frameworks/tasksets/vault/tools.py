import verifiers.v1 as vf


class VaultState(vf.State):
    is_open: bool = False


class VaultToolset(vf.Toolset[vf.ToolsetConfig, VaultState]):
    TOOL_PREFIX = "vault"

    @vf.tool
    def dial(self, code: int) -> str:
        """Try a code."""
        self.state.is_open = code == 12
        return "There is gold." if self.state.is_open else "Locked."


if __name__ == "__main__":
    VaultToolset.run()
