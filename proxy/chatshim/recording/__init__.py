"""The recent requests that `record` keeps in memory, and where each prompt left the server's cache.

`server/capture.py` makes the recordings. With several workers the supervisor holds them, so this package
imports little.
"""
