"""`/v1/responses`."""

from chatshim.server.exchange import Route

ROUTES: list[Route] = []
