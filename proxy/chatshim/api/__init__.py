"""The client APIs. Each has a `Codec`, which decodes a body into a `Request` and encodes events as its reply.

Each API is a module or a sub-package: `chat`, `completions`, `responses` and `messages`. They share the rest.
"""
