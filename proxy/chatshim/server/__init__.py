"""HTTP towards clients: routes and their handlers, API keys, CORS, the relay, monitoring and the page."""

from chatshim.server.gateway import Gateway
from chatshim.server.listening import serving

__all__ = ["Gateway", "serving"]
