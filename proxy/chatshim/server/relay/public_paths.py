"""What a locked server serves without a key, and chatshim therefore does too: its health and its web page.

vLLM and TGI leave more open, down to a route that generates, so the server's consent alone is not enough.
"""

import re

from aiohttp import web

_PUBLIC = re.compile(
    r"/|(/v1)?/health|/(build|_app/version)\.json"
    r"|(/[\w-][\w.-]*)+\.(html|js|css|svg|png|ico|webmanifest|woff2?|ttf|wasm)",
    re.ASCII,
)


def is_public(http: web.BaseRequest) -> bool:
    """Only the plainest spelling of a path counts, since servers differ in how they read any other."""
    is_read = http.method in ("GET", "HEAD") and not http.body_exists
    return is_read and bool(_PUBLIC.fullmatch(http.rel_url.raw_path))
