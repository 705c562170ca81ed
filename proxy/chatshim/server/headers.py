"""Which headers are forwarded between a client and a model server."""

from collections.abc import Mapping

from multidict import CIMultiDict

HOP_BY_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"}
    | {"te", "trailer", "transfer-encoding", "upgrade"}
)
# On /invocations, vLLM puts these in place of the body's `model`.
_MODEL_OVERRIDES = frozenset({"x-amzn-sagemaker-adapter-identifier", "x-amzn-sagemaker-adapter-alias"})
RELAYED_REQUEST = HOP_BY_HOP | _MODEL_OVERRIDES | {"host", "expect", "content-length", "content-encoding"}
"""Not forwarded with a relayed request, whose body aiohttp has decompressed."""
REWRITTEN_REQUEST = RELAYED_REQUEST | {"accept", "accept-encoding", "content-type", "content-md5", "digest"}
FILTERED_REPLY = HOP_BY_HOP | {"content-length", "content-encoding"}
"""Not forwarded with a relayed reply whose body has been decompressed and edited."""
REWRITTEN_REPLY = FILTERED_REPLY | {"content-type", "date", "server", "etag"}


def forwarded(headers: Mapping[str, str], dropped: frozenset[str]) -> CIMultiDict[str]:
    """Returns the headers without those in `dropped`, and those that `Connection` marks as hop-by-hop."""
    if (named := headers.get("Connection", "").lower()) not in ("", "keep-alive", "close"):
        dropped = dropped.union(name.strip() for name in named.split(","))
    return CIMultiDict([(name, value) for name, value in headers.items() if name.lower() not in dropped])
