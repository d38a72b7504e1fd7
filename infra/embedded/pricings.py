"""The settings by which the log's records have been priced.

The log keeps a line on each, since nothing else could tell of them once `series.db` is lost.
"""

import logging
from contextlib import suppress

from fedgauge.hardware_refs.stored_table import load_catalogue, table_path
from fedgauge.settings import Settings
from fedgauge.stream_processor.replay import Pricing
from fedgauge.text import digest
from fedgauge.transports.folder import FolderLog

_OTHERS = (
    "The series are being counted again with %s. Batches in the log were first counted with %s, so figures may differ "
    "from what was reported. To get those back, restore these settings and run `fedgauge rebuild --reprice`."
)

_log = logging.getLogger("fedgauge")


class Pricings:
    """This process's pricing, and those that are noted in the log."""

    def __init__(self, settings: Settings, log: FolderLog) -> None:
        self._settings, self._log = settings, log
        self._noted: Pricing | None = None

    def present(self) -> Pricing:
        """The pricing to count by. It changes when a hardware table is imported."""
        pricing = Pricing(self._settings.kwh_per_byte, load_catalogue(self._settings))
        if pricing != self._noted:
            self._log.note_pricing(self._described())
            self._noted = pricing
        return pricing

    def warn_of_others(self) -> None:
        """Before the log is counted from its start, log a warning if it has been counted otherwise before."""
        if others := [line for line in self._log.pricings() if line != self._described()]:
            _log.warning(_OTHERS, self._described(), "; or with ".join(others))

    def _described(self) -> str:
        settings = self._settings
        parts = [f"kwh_per_byte = {settings.kwh_per_byte!r}"]
        if settings.mark_per_watt:
            parts.append(f"mark_per_watt = {dict(sorted(settings.mark_per_watt.items()))}")
        with suppress(OSError):
            parts.append(f"the hardware table {digest(table_path(settings.data_dir).read_text('utf-8'))[:8]}")
        return ", ".join(parts)
