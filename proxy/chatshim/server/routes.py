"""The routes that chatshim answers itself. Any other is relayed."""

from functools import partial

from chatshim.api.chat import ChatCodec
from chatshim.api.completions import CompletionsCodec
from chatshim.routing.replica import BACKENDS
from chatshim.server import inspector, own_routes, responses
from chatshim.server.exchange import Route
from chatshim.server.explain import explain
from chatshim.server.generate import generate
from chatshim.server.native import native

ROUTES = [
    Route("POST", "/v1/chat/completions", partial(generate, ChatCodec)),
    Route("POST", "/chat/completions", partial(generate, ChatCodec)),
    Route("POST", "/v1/completions", partial(generate, CompletionsCodec)),
    *responses.ROUTES,
    *(Route("POST", path, native) for kind in BACKENDS.values() for path in kind.native_paths),
    Route("GET", "/v1/models", own_routes.models),
    Route("GET", "/v1/models/{id}", own_routes.model),
    Route("POST", "/chatshim/explain", explain),
    Route("GET", "/chatshim/status", own_routes.status),
    Route("GET", "/chatshim/metrics", own_routes.metrics),
    Route("GET", "/chatshim/health", own_routes.health, is_open=True),
    Route("GET", "/chatshim/ready", own_routes.ready, is_open=True),
    *inspector.ROUTES,
]
