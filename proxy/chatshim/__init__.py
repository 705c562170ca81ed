"""A reverse proxy that gives the model exactly the right tokens, whichever server runs it."""

from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from chatshim.diagnostics.offline import OfflineExplanation

__all__ = ["explain"]


def explain(body: dict[str, Any], template: str | PathLike[str], **settings: Any) -> "OfflineExplanation":
    """Returns what a model with this template would see for a request, and why. It needs no server.

    `body` is that of any client API. `template` is a built-in name, a file, a model's folder or
    `hf:ORG/REPO`, and `settings` are further keys of a model in the config, such as `template_vars`.

    Raises `chatshim.errors.ApiError` for a request that would be refused, and `ConfigError` for a template
    or a setting that cannot be used.
    """
    from chatshim.diagnostics.offline import explain_offline  # Imported here, so that this module is quick.

    return explain_offline(body, template, settings)
