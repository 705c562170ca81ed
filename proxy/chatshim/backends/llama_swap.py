"""llama-swap, which starts a server for each model when that is asked for, and may stop another."""

from contextlib import closing
from dataclasses import replace
from urllib.parse import quote

from chatshim.backends.http.client import Json, UpstreamClient
from chatshim.backends.llamacpp.sanitize import sanitize_request
from chatshim.backends.openai import OpenAi
from chatshim.request import Change


class LlamaSwap(OpenAi):
    """Checks health and takes relayed requests. Plans go to the adapter of the server behind, if any."""

    capabilities = replace(OpenAi.capabilities, name="llama-swap")
    checks_model_name = True
    unrelayed_paths = ("/upstream",)  # It leads to any model, past the config's list and keys.
    grammar_fields = frozenset({"grammar", "json_schema"})

    @staticmethod
    def recognises(model_entry: Json) -> bool:
        return model_entry.get("owned_by") == "llama-swap"

    async def identity(self) -> object:
        """Asks only llama-swap itself, since any request for the server behind would load the model."""
        for process in (await self.ask("/running"))["running"] or ():
            if process["model"] == self.model and process["state"] == "ready":
                return [self.model, process.get("cmd")]
        return None

    async def server_behind(self) -> UpstreamClient | None:
        prefix = f"/upstream/{quote(self.model)}"
        with closing(await self.upstream.get(f"{prefix}/v1/models", patient=True)) as response:
            if response.status == 404:  # A peer's model is served only on the OpenAI routes.
                return None
            if response.status != 200:
                raise await self.read_error(response)
        return UpstreamClient(self.upstream.transport, self.upstream.label + prefix, self.upstream.key)

    def sanitize_request(self, body: Json) -> list[Change]:
        """Screens for llama.cpp, since which server is behind is not known until the model is loaded."""
        return sanitize_request(body)
