"""Matches strings against a client's regexes and formats, in bounded time and memory."""
