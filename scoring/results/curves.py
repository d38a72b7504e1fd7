"""A run's learning curve: its test results and its emissions so far, after each round."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fedgauge.model.fields import FIELDS
from fedgauge.model.quantities import Evidence, Reader
from fedgauge.model.sums import by_phase
from fedgauge.scoring.columns import Indices, evaluate
from fedgauge.scoring.rescoring.vectorised.run import RunColumns

# Who may test the model, in the order of the FactSheet's readers: the server's result counts until a client has one.
_TESTERS = ("clients", "server")
# For each result: its FactSheet field, and for each tester the fact that a round has if it tested in that round.
_RESULTS = {
    "accuracy": ("performance/test_acc_avg", ("accuracy.usable", "server_accuracy")),
    "loss": ("performance/test_loss_avg", ("client_loss", "server_loss")),
}


def learning_curve(run: RunColumns) -> pd.DataFrame:
    """A row for each round, with `round`, `cumulative_g`, `accuracy`, `accuracy_by`, `loss` and `loss_by`.

    A result stands until a later one replaces or withdraws it, as in the report. `<result>_by` says who tested in
    that very round, and is None in a round without a test.
    """
    rows = np.arange(run.count)
    emitted = evaluate(lambda part: {"g": by_phase(run.state(part).cumulative, "g")["total"]}, rows)
    columns: dict[str, Any] = {"round": run.round, "cumulative_g": emitted.get("g", np.empty(0))}
    for name, (path, facts) in _RESULTS.items():
        found = evaluate(partial(_standing, run, FIELDS[path].readers), rows)
        testers = np.full(run.count, None)
        for index, (tester, fact) in enumerate(zip(_TESTERS, facts, strict=True)):
            testers[run.states(fact) & (found.get("reader") == index)] = tester
        columns |= {name: found.get("value", np.empty(0)), f"{name}_by": testers}
    return pd.DataFrame(columns)


def own_results(curve: pd.DataFrame) -> dict[str, pd.Series]:
    """A curve's accuracy and loss, with NaN in the rounds that had no test."""
    return {name: curve[name].where(curve[f"{name}_by"].notna()) for name in _RESULTS}


def _standing(run: RunColumns, readers: tuple[Reader, ...], rows: Indices) -> dict[str, Any]:
    state = run.state(rows)
    for index, read in enumerate(readers):
        if (found := read(state, state.cumulative)) is not None:
            return {"value": found.value if isinstance(found, Evidence) else None, "reader": index}
    return {"value": None, "reader": None}
