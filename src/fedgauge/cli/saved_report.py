"""Writing a report as one HTML file that stands alone."""

import re
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

from fedgauge.amounts import iso_time
from fedgauge.dashboards.page.build import page
from fedgauge.errors import InputError
from fedgauge.files import check_replaceable


def write_page(snapshot: dict[str, Any], file: Path | None) -> Path:
    """Write the page that shows a snapshot, by default under its federation's name, and return the file."""
    file = file or Path(re.sub(r"[^\w.-]+", "-", snapshot["report"]["federation"]).strip(".-") + "-report.html")
    made = {"made_at": iso_time(time.time()), "made_by": f"fedgauge {version('fedgauge')}"}
    check_replaceable(file, "a fedgauge report", _is_report)
    try:
        file.write_text(page(snapshot | made), encoding="utf-8")
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}.") from None
    return file


def _is_report(file: BinaryIO) -> bool:
    return file.read(15) == b"<!doctype html>" and b'"made_by": "fedgauge ' in file.read()
