"""The client APIs. Each has a `Codec`, which decodes a body into a `Request` and encodes events as its reply.

One module or sub-package for each API (`chat`, `completions`, `responses`); the others are parts they share.
"""
