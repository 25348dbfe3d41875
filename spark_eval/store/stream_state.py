"""The state that a stream keeps in its checkpoint directory between micro-batches.

Not every file system replaces a file atomically, so none is ever replaced. Each state is a new, numbered file, and the
earlier ones are deleted once it is complete. A kill at any step leaves the previous state or the new one.
"""

import datetime
import json
import re
import uuid
from dataclasses import dataclass, field

from spark_eval.backends.files.filesystem import FileSystem
from spark_eval.core.errors import SparkEvalError
from spark_eval.core.periods import Period, parse_period
from spark_eval.core.watermark import Watermark

STATE_DIRECTORY = "spark-eval-state"
RELEASE_2_STATE_FILE = "spark-eval.json"  # the single file of release 0.2.0, which counts as version 0


@dataclass(frozen=True)
class StreamState:
    """A stream's progress. `open_periods` have rows, but the watermark has not closed them."""

    stream_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    batch_number: int = -1  # of the last micro-batch that was stored in full
    watermark: Watermark = field(default_factory=Watermark)
    open_periods: frozenset[Period] = frozenset()
    pending_undated_rows: int = 0  # from batches with no dated row, not yet counted in any period


@dataclass(frozen=True)
class StateRepository:
    """The state files in one checkpoint directory."""

    file_system: FileSystem
    checkpoint_path: str

    def read_state(self) -> StreamState:
        """Return the newest complete state. A new checkpoint gets an initial state, which fixes the stream's id."""
        paths = self._list_versions()
        for version in sorted(paths, reverse=True):
            with self.file_system.open_file(paths[version]) as stream:
                content = stream.read()
            try:
                return _parse_state(content)
            except ValueError:  # the write was interrupted, so the previous version still exists
                continue
        if paths and self.file_system.list_directory(f"{self.checkpoint_path}/offsets"):
            raise SparkEvalError(
                f"The stream's state in {self.file_system.to_url(paths[max(paths)])} is damaged. Restore it, or "
                "start again with a new checkpoint and name."
            )
        self.write_state(state := StreamState())
        return state

    def write_state(self, state: StreamState) -> None:
        """Write `state` as a new version, and then delete the earlier versions."""
        earlier_paths = self._list_versions()
        version = max(earlier_paths, default=0) + 1
        with self.file_system.create_file(f"{self.checkpoint_path}/{STATE_DIRECTORY}/{version}.json") as stream:
            stream.write(_serialize_state(state))
        for path in earlier_paths.values():
            self.file_system.delete_path(path)

    def _list_versions(self) -> dict[int, str]:
        """Return the path of each state file, by version."""
        entries = self.file_system.list_directory(f"{self.checkpoint_path}/{STATE_DIRECTORY}")
        paths = {int(entry.name[:-5]): entry.path for entry in entries if re.fullmatch(r"\d+\.json", entry.name)}
        if self.file_system.get_file_info(path := f"{self.checkpoint_path}/{RELEASE_2_STATE_FILE}") is not None:
            paths[0] = path
        return paths


def _serialize_state(state: StreamState) -> bytes:
    fields = {
        "id": state.stream_id,
        "batch": state.batch_number,
        "latest": state.watermark.time.isoformat() if state.watermark.time else "",
        "unconfirmed_rows": state.watermark.unconfirmed_rows,
        "open": [str(period) for period in sorted(state.open_periods)],
        "pending_undated_rows": state.pending_undated_rows,
    }
    return json.dumps(fields).encode()


def _parse_state(content: bytes) -> StreamState:
    fields = json.loads(content)
    time = datetime.datetime.fromisoformat(fields["latest"]) if fields["latest"] else None
    return StreamState(
        stream_id=fields["id"],
        batch_number=fields.get("batch", -1),
        watermark=Watermark(time, fields.get("unconfirmed_rows", 0)),
        open_periods=frozenset(map(parse_period, fields["open"])),
        pending_undated_rows=fields.get("pending_undated_rows", 0),
    )
