"""The inspector page."""

from chatshim.server.exchange import Route

ROUTES: list[Route] = []
