"""Finds out from a chat template how its model writes reasoning and calls, and how reasoning is switched."""
