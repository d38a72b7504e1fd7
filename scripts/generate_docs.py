"""Writes the docs that follow from the code: the metric reference and the wire format's JSON Schema."""

import json
import sys
from pathlib import Path

from fedgauge.model.events import Batch
from fedgauge.scoring.profile import Metric, MetricKey, Profile
from fedgauge.scoring.profile_files import load_profile

DOCS = Path(__file__).parents[1] / "docs"
MARKER = "<!-- `make docs` generates everything below from the profiles. -->\n"


def number(value: float) -> str:
    return f"{value:.4g}".replace("e+0", "e").replace("e+", "e")


def rule(metric: Metric) -> str:
    details = {
        "scaled_score": " to ".join(map(number, metric.scale or ())),
        "ranges": ", ".join(map(number, metric.edges or ())),
    }.get(metric.type, "")
    if metric.type in ("score_mapping", "score_ranking"):
        details = ", ".join(f"{name} {number(entry)}" for name, entry in (metric.table or {}).items())
        details += "".join(f"; names with “{part}” as {name}" for part, name in metric.containing.items())
        details += "" if metric.otherwise is None else f"; any other {number(metric.otherwise)}"
    if metric.operation == "gpu_equivalent":
        details += "; GPUs " + " to ".join(map(number, metric.gpu_scale or ()))
    return f"`{metric.type}`{', descending' * (metric.direction == 'desc')}{f': {details}' * bool(details)}"


def share(weight: float, siblings: dict) -> str:
    return f"{weight / sum(one.weight for one in siblings.values()):.0%}"


def in_thesis(ours: Metric, theirs: Metric | None) -> str:
    if theirs is None:
        return "absent"
    return f"weight {number(theirs.weight)}" + (f"; {rule(theirs)}" if rule(theirs) != rule(ours) else "")


def pillar_section(name: str, default: Profile, thesis: Profile) -> list[str]:
    pillar = default.pillars[name]
    lines = ["", f"### {name.title()}", "", "| Notion | Metric | Meaning | Fields | Normaliser | In `thesis` |"]
    lines.append("| --- " * 6 + "|")
    for notion_name, notion in pillar.notions.items():
        heading = f"{notion_name} ({share(notion.weight, pillar.notions)})"
        for metric_name, metric in notion.metrics.items():
            key: MetricKey = (name, notion_name, metric_name)
            fields = ", ".join(f"`{path.partition('/')[2]}`" for path in metric.inputs)
            cells = (heading, f"{metric_name} ({share(metric.weight, notion.metrics)})", metric.description, fields)
            lines.append(f"| {' | '.join(cells)} | {rule(metric)} | {in_thesis(metric, thesis.metrics.get(key))} |")
            heading = ""
    return lines


def metrics_page() -> str:
    default, thesis = load_profile("default"), load_profile("thesis")
    written = (DOCS / "metrics.md").read_text(encoding="utf-8").partition(MARKER)[0]
    lines = ["", "## Every metric", "", "Pillars weigh the same. A percentage is a share of its parent in `default`."]
    for name in default.pillars:
        lines += pillar_section(name, default, thesis)
    return written + MARKER + "\n".join(lines) + "\n"


if __name__ == "__main__":
    pages = {"metrics.md": metrics_page(), "batch.schema.json": json.dumps(Batch.model_json_schema(), indent=1) + "\n"}
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else DOCS
    for name, content in pages.items():
        (folder / name).write_text(content, encoding="utf-8")
