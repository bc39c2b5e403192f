from environments.sandboxes.backends.bubblewrap import BubblewrapBackend
from environments.sandboxes.base import Channel, Layer
from environments.sandboxes.spec import SandboxSpec


class MarkedBackend(BubblewrapBackend):
    """Bubblewrap, with one more variable for every command."""

    name = "marked"

    def open(self, layer: Layer, spec: SandboxSpec, install: str = "") -> Channel:
        channel = super().open(layer, spec, install)
        channel.variables = {**channel.variables, "ACME_SANDBOX": "yes"}
        return channel
