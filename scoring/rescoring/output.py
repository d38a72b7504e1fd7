"""A rescoring as JSON and as CSV."""

from collections.abc import Sequence

import pandas as pd

from fedgauge.scoring.report import Report
from fedgauge.scoring.rescoring.rescore import Rescored
from fedgauge.text import spreadsheet_text


def document(result: Rescored) -> Report:
    """The report, with a row for each round under `per_round`."""
    frame = _with_text_times(result.frame).drop(columns="federation")
    return result.report | {"per_round": frame.astype(object).where(frame.notna(), None).to_dict("records")}


def csv_text(results: Sequence[Rescored]) -> str:
    """A row for each round of each federation, with names that a spreadsheet will not run as formulas."""
    frame = _with_text_times(pd.concat([result.frame for result in results]))
    frame["federation"] = frame["federation"].astype(object).map(spreadsheet_text)
    return str(frame.to_csv(index=False, lineterminator="\n"))


def _with_text_times(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.assign(at=frame["at"].dt.strftime("%Y-%m-%dT%H:%M:%SZ"))
