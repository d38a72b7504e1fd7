"""Writes the docs that follow from the code: the metric reference and the wire format's JSON Schema."""

import json
import sys
from itertools import pairwise
from pathlib import Path

from fedgauge.model.schema import Batch
from fedgauge.scoring.engine import score, weights
from fedgauge.scoring.profile import Metric, Profile
from fedgauge.scoring.profile_files import load_profile

DOCS = Path(__file__).parents[1] / "docs"
MARKER = "<!-- `make docs` generates everything below from the profiles. -->\n"


def number(value: float) -> str:
    return f"{value:.4g}".replace("e+0", "e").replace("e+", "e")


def rule(metric: Metric) -> str:
    details = {
        "scaled_score": " to ".join(map(number, metric.scale or ())),
        "log_scale": ", ".join(map(number, metric.log_edges)),
        "ranges": ", ".join(map(number, metric.edges or ())),
    }.get(metric.type, "")
    if metric.type in ("score_mapping", "score_ranking"):
        details = ", ".join(f"{name} {number(entry)}" for name, entry in (metric.table or {}).items())
        details += "".join(f"; names with “{part}” as {name}" for part, name in metric.containing.items())
        details += "" if metric.otherwise is None else f"; any other {number(metric.otherwise)}"
    if metric.operation == "gpu_equivalent":
        details += "; GPUs " + " to ".join(map(number, metric.gpu_scale or ()))
    if metric.operation == "privacy_spent":
        details = "of the advantage"
    return f"`{metric.type}`{', descending' * (metric.direction == 'desc')}{f': {details}' * bool(details)}"


def in_other(ours: Metric, theirs: Metric | None, weight: float | None) -> str:
    if theirs is None:
        return "absent"
    return percent(weight or 0) + (f"; {rule(theirs)}" if rule(theirs) != rule(ours) else "")


def percent(weight: float) -> str:
    return f"{100 * weight:.2g}%" if weight < 0.1 else f"{weight:.0%}"


def pillar_section(name: str, profiles: list[Profile]) -> list[str]:
    (default, *others), (shares, *other_shares) = profiles, [weights(score({}, one), one) for one in profiles]
    keys = [key for key in default.metrics if key[0] == name]
    lines = ["", f"### {name.title()}: {percent(sum(shares[key] for key in keys))}", ""]
    lines += ["| Notion | Metric | Meaning | Weight | Normaliser | In `default-v1` | In `thesis` |", "| --- " * 7 + "|"]
    for before, key in pairwise([None, *keys]):
        metric, notion = default.metrics[key], "" if before and before[1] == key[1] else key[1]
        fields = ", ".join(f"`{path.partition('/')[2]}`" for path in metric.inputs)
        cells = [notion, key[2], f"{metric.description} From {fields}.", percent(shares[key]), rule(metric)]
        cells += (
            in_other(metric, one.metrics.get(key), of.get(key)) for one, of in zip(others, other_shares, strict=True)
        )
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def metrics_page() -> str:
    profiles = [load_profile(name) for name in ("default", "default-v1", "thesis")]
    written = (DOCS / "metrics.md").read_text(encoding="utf-8").partition(MARKER)[0]
    lines = ["", "## Every metric", "", "A weight is a share of the trust score. A metric with none is only shown."]
    for name in profiles[0].pillars:
        lines += pillar_section(name, profiles)
    return written + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    pages = {"metrics.md": metrics_page(), "batch.schema.json": json.dumps(Batch.model_json_schema(), indent=1) + "\n"}
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else DOCS
    for name, content in pages.items():
        (folder / name).write_text(content, encoding="utf-8")
