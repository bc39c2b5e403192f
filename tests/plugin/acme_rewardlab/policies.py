from environments.policies.addresses import Vendor, with_path
from environments.policies.base import EpisodeSpec
from environments.policies.model import ModelPolicy, parsing_reply
from environments.trajectory import Step, Trajectory


class AcmePolicy(ModelPolicy):
    """For a server that takes one question and gives one answer."""

    protocol = "acme"
    vendor = Vendor("https://acme.invalid", "ACME_BASE_URL", "ACME_API_KEY")

    async def request(
        self, episode: EpisodeSpec, trajectory: Trajectory, without: set[str]
    ) -> Step:
        body = {"model": self.endpoint.model, "question": trajectory.prompt}
        reply = await self.client.fetch(with_path(self.endpoint.url, "/ask"), body)
        with parsing_reply(reply):
            return Step(reply["answer"])
