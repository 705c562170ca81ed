"""A response's items as numbered events."""

from msgspec import Raw

from chatshim.api.codec import to_json
from chatshim.api.responses.output import Json, Notice, OutputItem


class EventStream:
    def __init__(self) -> None:
        self._count = 0
        self._out: list[bytes] = []
        self._frames: list[bytes] = []
        self._where: Json = {}
        self.item: OutputItem | None = None
        """The one that is open."""
        self.timings: Json | None = None
        """llama.cpp's timings, which it sends before each token if asked to, and which go with the deltas."""

    def take(self) -> bytes:
        """The events since the last time."""
        out, self._out = self._out, []
        return b"".join(out)

    def send(self, kind: str, fields: Json) -> None:
        self._out.append(_event(kind, {**fields, "sequence_number": self._count}))
        self._count += 1

    def open(self, item: OutputItem, index: int) -> None:
        self.item = item
        self._where = {"item_id": item.id, "output_index": index}
        if not item.waits_until_whole:
            self._announce(item)
        # Nearly every event is such a frame round a little text, so it is encoded once.
        blanks = {**self._where, "delta": Raw(b"%b"), "sequence_number": Raw(b"%d")}
        self._frames = [_event(f"response.{kind}", fields | blanks) for kind, fields in item.deltas]

    def delta(self, text: str) -> None:
        if self.timings and self.item:
            extra = {"delta": text, "timings": self.timings}
            self.tell([(kind, fields | extra) for kind, fields in self.item.deltas])
            return
        for frame in self._frames:
            self._out.append(frame % (to_json(text), self._count))
            self._count += 1

    def tell(self, notices: list[Notice]) -> None:
        """Events about the open item."""
        for kind, fields in notices:
            self.send(f"response.{kind}", self._where | fields)

    def close(self, status: str) -> None:
        if item := self.item:
            if item.waits_until_whole:
                self._announce(item)
            item.status, self.item = status, None
            whole = item.json()
            self.tell(item.closing(whole))
            self.send(
                "response.output_item.done", {"output_index": self._where["output_index"], "item": whole}
            )

    def _announce(self, item: OutputItem) -> None:
        added = item.json() | {"status": "in_progress"}
        self.send("response.output_item.added", {"output_index": self._where["output_index"], "item": added})
        self.tell(item.opening())


def _event(kind: str, fields: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), to_json({"type": kind, **fields}))
