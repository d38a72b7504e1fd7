"""A statement as part of a Hugging Face model card. A card is public, so it names no site and lists no places."""

import math

import yaml

from fedgauge.dashboards.statement.blocks import Heading, Paragraph, as_markdown
from fedgauge.dashboards.statement.sections import limits, result
from fedgauge.model.units import UNNAMED_REGION, WORLD_REGION
from fedgauge.scoring.caveats import without_senders
from fedgauge.scoring.footprint.factors import PARTS
from fedgauge.scoring.footprint.statement import Statement
from fedgauge.text import counted, printable

_PROCESSORS_LISTED = 5
_LONGEST_VALUE = 2000


def model_card(statement: Statement) -> str:
    """The front matter's `co2_eq_emissions`, and a section for the card's text."""
    parts = ", ".join(part for part in PARTS if statement[f"{part}_g"])
    words = {
        "source": f"{statement['made_by']}; the emissions of one training run ({parts})",
        "training_type": "federated learning" + ", one site's share" * bool(statement["site"]),
        "geographical_location": _location(statement["regions"]),
        "hardware_used": _hardware(statement),
    }
    # On one line each, so that no value can hold the line that ends the front matter.
    fields = {name: printable(text, _LONGEST_VALUE) for name, text in words.items()}
    front = {"co2_eq_emissions": {"emissions": statement["total_g"]["value"], **fields}}
    section = (
        Heading("Environmental impact"),
        *result(statement),
        Paragraph(statement["methods"]),
        *limits(statement, [without_senders(caveat) for caveat in statement["caveats"]], level=3),
    )
    return f"---\n{yaml.safe_dump(front, sort_keys=False, width=math.inf)}---\n\n{as_markdown(section)}"


def _location(regions: list[str]) -> str:
    if len(regions) > 1:
        return f"{len(regions):,} grid regions, not listed since places can identify sites"
    return "unknown" if regions in ([], [WORLD_REGION], [UNNAMED_REGION]) else regions[0]


def _hardware(statement: Statement) -> str:
    models = statement["processors"]
    listed = [f"{one['name']} ({counted(one['sites'], 'node')})" for one in models[:_PROCESSORS_LISTED]]
    if others := len(models) - len(listed):
        listed.append(counted(others, "other model"))
    return "; ".join(listed) or "not reported"
