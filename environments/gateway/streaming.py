"""Passes a server's stream on to an agent, in the agent's protocol.

Text and reasoning go on as they come. Tool calls and the end wait until the reply is recorded, so
an agent never acts on a reply that then fails.
"""

from collections.abc import Callable

from environments.gateway.apis import APIS
from environments.gateway.apis.base import Body, ModelApi, ReplyWriter
from environments.policies.relaying import EventListener, RelayedRequest
from environments.trajectory import Step


class ReplyStream:
    def __init__(
        self,
        api: ModelApi,
        writer: ReplyWriter,
        relayed: RelayedRequest,
        send: Callable[[bytes], None],
    ) -> None:
        self.api, self.writer, self.relayed = api, writer, relayed
        self.send = send
        self.is_translated = True
        self._held: list[Body] = []
        self._is_ending = False

    def listen(self, protocol: str) -> EventListener:
        """For one try. What an earlier try left was never sent."""
        self._held, self._is_ending, self.is_translated = [], False, True
        server = APIS[protocol]
        if protocol == self.relayed.protocol:
            return self._pass_on
        if not self.relayed.protocol or self.relayed.settings.stop:
            return lambda event: None  # its text may yet be changed

        def translate(event: Body) -> None:
            for kind, text in server.text_in(event):
                self._send(list(self.writer.add_text(kind, text)))

        return translate

    def _pass_on(self, event: Body) -> None:
        stage, self.is_translated = self.api.stage_of(event), False
        self._held.append(event)
        self._is_ending = self._is_ending or stage == "end"
        if stage == "middle" and not self._is_ending:
            self._send(self._held)
            self._held = []

    def last_chunk(self, step: Step) -> bytes:
        events = list(self.writer.finish(step)) if self.is_translated else self._held
        return self._encode(events) + self.api.end_of_stream

    def _send(self, events: list[Body]) -> None:
        self.relayed.has_begun = True
        self.send(self._encode(events))

    def _encode(self, events: list[Body]) -> bytes:
        wanted = (event for event in events if self.api.is_wanted(event, self.writer.request))
        return b"".join(map(self.api.encode, wanted))
