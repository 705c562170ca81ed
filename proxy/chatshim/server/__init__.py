"""The HTTP side that clients see."""

from chatshim.server.gateway import Gateway
from chatshim.server.listening import serving

__all__ = ["Gateway", "serving"]
