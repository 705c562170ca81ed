"""What the servers do on the paths that are relayed, and so who may use each and whether it can be resent."""

import re

from aiohttp import web

from chatshim.backends.base import Backend
from chatshim.errors import ApiError
from chatshim.server.exchange import Exchange

EMBEDDING_PATH = re.compile(r"(/v[12])?/(embed|embeddings?|rerank|reranking|score|pooling|classify)")
"""Matches the routes that embed or rerank."""
FOREIGN_GENERATION_PATHS = (
    *("/v1/chat/completions/batch", "/cohere/v2/chat", "/inference/v1/generate"),  # vLLM
    *("/api/chat", "/api/generate"),  # Ollama, and old builds of llama.cpp
    "/vertex",  # TGI
    "/v1/engines/copilot-codex/completions",  # llama-cpp-python
)
"""The routes that generate in an API which chatshim does not speak."""
_OTHER_INFERENCE_PATH = re.compile(
    r"/(tokenize|detokenize|chat_tokenize|apply-template|infill)"
    r"|(/v1)?/audio/(transcription|translation)s"
)
_STATELESS_POSTS = (
    *("/embedding", "/embeddings", "/embed", "/pooling", "/classify", "/score", "/rerank", "/reranking"),
    *("/tokenize", "/detokenize", "/chat_tokenize", "/apply-template", "/render"),
    *("/infill", "/invocations", "/audio/transcriptions", "/audio/translations"),
)
"""The ends of the paths on which servers only compute an answer."""
_PUBLIC_PATH = re.compile(
    r"/|(/v1)?/health|/(build|_app/version)\.json"
    r"|(/[\w-][\w.-]*)+\.(html|js|css|svg|png|ico|webmanifest|woff2?|ttf|wasm)",
    re.ASCII,
)


def is_public(http: web.BaseRequest) -> bool:
    """Whether a request is for a server's health or web page, which a locked server serves without a key.

    vLLM and TGI leave more open, even a route that generates, so the server cannot be left to decide.
    The raw path must match, since servers differ in how they read an escaped one.
    """
    is_read = http.method in ("GET", "HEAD") and not http.body_exists
    return is_read and bool(_PUBLIC_PATH.fullmatch(http.rel_url.raw_path))


def is_inference(http: web.BaseRequest) -> bool:
    """Whether a request only generates, embeds, reranks or tokenizes. Again the raw path must match."""
    path = http.rel_url.raw_path
    is_listed = EMBEDDING_PATH.fullmatch(path) or _OTHER_INFERENCE_PATH.fullmatch(path)
    return http.method == "POST" and bool(is_listed)


def check_path(exchange: Exchange, backend: Backend) -> None:
    """Raises a 403 if, on this kind of server, the path would reach or replace another model."""
    if exchange.path.startswith(backend.unrelayed_paths):
        message = f"chatshim does not relay this route. Send it to {backend.capabilities.name} itself."
        raise ApiError(403, message, code="not_relayed")


def may_change_state(exchange: Exchange) -> bool:
    if exchange.http.method == "POST":
        return not exchange.path.endswith(_STATELESS_POSTS)
    return exchange.http.method not in ("GET", "HEAD", "OPTIONS")
