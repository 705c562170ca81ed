"""Where a command's configuration comes from, and whether that has changed since it was read."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from chatshim.config import MEMORY, Config, config_files, config_for_url, load_config, overridden
from chatshim.errors import ConfigError
from chatshim.runtime.validate_config import validate_config

Stamp = tuple[int, int, int, int] | None


class ConfigSource:
    """A bare URL or a config path, with the command line's overrides of top-level keys.

    Changes are found by comparing what `stat` says of each file. Unlike change notifications, that
    treats alike a write, a rename over the file, a swapped link, a bind mount and a network disk.
    """

    def __init__(
        self,
        url: str | None,
        path: Path | None,
        template: str | None = None,
        overrides: Mapping[str, object] = {},
    ) -> None:
        if (url is None) == (path is None):
            raise ConfigError("give either a server's URL, such as http://127.0.0.1:8080, or --config PATH.")
        if url and url.lower().endswith((".yaml", ".yml")) and "://" not in url:
            raise ConfigError(f"{url} is not a URL. For a config file, write --config {url}.")
        if path and template is not None:
            raise ConfigError("--template goes with a URL. With --config, set `template` under the model.")
        self._url = url or ""
        self._path = path
        self._template = template
        self._overrides = overrides
        self._templates: set[Path] = set()
        self._read: dict[Path, Stamp] = {}
        self._last_seen: dict[Path, Stamp] = {}

    def load(self) -> Config:
        """Reads and validates everything, template files included. Raises `ConfigError`."""
        self._read = self._stamps()
        validate = partial(validate_config, watch=self._watch)
        if self._path:
            config = load_config(self._path, validate)
        else:
            config = config_for_url(self._url, self._template, validate)
        config = overridden(config, self._overrides)
        if config.store == MEMORY and config.workers > 1:
            raise ConfigError(
                "store is memory, which workers cannot share. Run one worker, or set store to a path on a "
                "disk in memory, such as /dev/shm/chatshim/store.sqlite3."
            )
        return config

    def changed(self) -> bool:
        """Whether the files differ from those last read, and have not changed since the previous call."""
        before, self._last_seen = self._last_seen, self._stamps()
        return self._last_seen == before != self._read

    def _stamps(self) -> dict[Path, Stamp]:
        files = config_files(self._path) if self._path else []
        return {file: _stamp(file) for file in (*files, *self._templates)}

    def _watch(self, template: Path) -> None:
        self._templates.add(template)
        self._read.setdefault(template, _stamp(template))


def _stamp(file: Path) -> Stamp:
    try:
        stat = file.stat()
    except (OSError, ValueError):
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
