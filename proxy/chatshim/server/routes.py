"""The table of the routes that chatshim answers itself. Any other path is relayed."""

from functools import partial

from chatshim.api.chat import ChatCodec
from chatshim.api.completions import CompletionsCodec
from chatshim.backends.registry import BACKENDS
from chatshim.server.exchange import Route
from chatshim.server.handlers import info, inspector, messages, recordings, responses
from chatshim.server.handlers.count_tokens import count_tokens
from chatshim.server.handlers.explain import explain
from chatshim.server.handlers.generate import generate
from chatshim.server.handlers.native import native

ROUTES = [
    Route("POST", "/v1/chat/completions", partial(generate, ChatCodec)),
    Route("POST", "/chat/completions", partial(generate, ChatCodec)),
    Route("POST", "/v1/completions", partial(generate, CompletionsCodec)),
    *responses.ROUTES,
    *messages.ROUTES,
    Route("POST", "/v1/chat/completions/input_tokens", partial(count_tokens, ChatCodec)),
    Route("POST", "/chat/completions/input_tokens", partial(count_tokens, ChatCodec)),
    *(Route("POST", path, native) for kind in BACKENDS.values() for path in kind.native_paths),
    Route("GET", "/v1/models", info.models, key="any"),
    Route("GET", "/v1/models/{id}", info.model, key="any"),
    Route("POST", "/chatshim/explain", explain),
    Route("GET", "/chatshim/status", info.status, key="admin"),
    Route("GET", "/chatshim/metrics", info.metrics, key="admin"),
    Route("GET", "/chatshim/health", info.health, key="none"),
    Route("GET", "/chatshim/ready", info.ready, key="none"),
    *recordings.ROUTES,
    *inspector.ROUTES,
]
