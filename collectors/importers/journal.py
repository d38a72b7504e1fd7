"""A journal of the batches that this machine's imports have sent to a log that they cannot read.

A batch of a CodeCarbon run holds its growth since the one before, so the next cannot be made without that one. The
journal is never taken as proof of delivery: an import sends its runs' batches again, and the processor drops those
that it has. So a federation that was deleted is imported whole.
"""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from fedgauge.collectors.importers.parts import Document, digest
from fedgauge.errors import FormatError, UnavailableError
from fedgauge.files import private_folder

_VERSION = 1


class Journal:
    """One federation's journal for one destination: a file with a batch on each line.

    `options` stands for the choices that shape a batch. A stream that is sent with other ones starts afresh.
    """

    def __init__(self, data_dir: Path, destination: str, federation: str, options: str) -> None:
        self._path, self._options = data_dir / "imports" / f"{digest(destination, federation)}.jsonl", options

    def streams(self) -> dict[str, dict[int, Document]]:
        """The batches by stream and number. Of two with one number the first stands, as it does in the log."""
        streams: dict[str, dict[int, Document]] = {}
        for line in self._path.read_bytes().split(b"\n") if os.access(self._path, os.R_OK) else []:
            try:
                entry = json.loads(line)
            except ValueError:
                continue  # It is blank, or its writer was killed, and so never sent it.
            if entry["v"] != _VERSION:
                raise FormatError(str(self._path), entry["v"], _VERSION)
            batch = entry["batch"]
            if entry["options"] == self._options:
                streams.setdefault(batch["stream"], {}).setdefault(batch["seq"], batch)
            else:
                streams.pop(batch["stream"], None)
        return streams

    def add(self, batches: Iterable[Document]) -> None:
        """Put those that it lacks on the disk, before they are sent. Raises UnavailableError."""
        known = self.streams()
        new = [batch for batch in batches if batch["seq"] not in known.get(batch["stream"], ())]
        if not new:
            return
        lines = "".join(f"\n{json.dumps({'v': _VERSION, 'options': self._options, 'batch': batch})}" for batch in new)
        try:
            private_folder(self._path.parent)
            with self._path.open("ab") as file:
                file.write(lines.encode())
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            raise UnavailableError(f"Cannot note what is sent in {self._path}: {error.strerror}.") from None
