"""A federation's sites as a table: who dropped out, one page with its remainder, and CSV."""

import csv
import io
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter

from fedgauge.model.phases import PHASES
from fedgauge.model.rows import PartRow
from fedgauge.model.sums import by_phase
from fedgauge.scoring.listing import Columns, Listing, Row, natural
from fedgauge.scoring.report import SITES_LISTED, site_document
from fedgauge.text import spreadsheet_text

_AMOUNTS = {"energy_kwh": "kwh", "emissions_g": "g"}
_BY_PHASE = {f"{phase}_{unit}": (name, phase) for name, unit in _AMOUNTS.items() for phase in (*PHASES, "total")}
_PLAIN = ("node", "role", "region", "place_source", "hardware_source", "rounds", "selected", "completed", "dropouts")
FLAT_COLUMNS = ("site", "hardware", *_PLAIN, *_BY_PHASE)


def _shown_name(site: Row) -> str:
    return str(site["name"] or site["node"])


def _hardware(site: Row) -> str:
    return ", ".join(processor["name"] for processor in site["processors"])


_COLUMNS: Columns = {
    "site": _shown_name,
    "region": itemgetter("region"),
    "hardware": lambda site: _hardware(site) or None,
    "rounds": itemgetter("rounds"),
    "dropouts": itemgetter("dropouts"),
    "energy_kwh": lambda site: site["energy_kwh"]["total"],
    "emissions_g": lambda site: site["emissions_g"]["total"],
}


def dropouts_by_site(sites: Sequence[PartRow], in_open_round: Iterable[PartRow], total: int) -> dict[str, int]:
    """How often each site dropped out, by key, of a run with `total` dropouts.

    A round counts its silent sites by number, and not at all if the server lists the failures itself. So silence is
    put down to sites only where that gives the run's total. Otherwise only the stated failures are.
    """

    def unanswered(part: PartRow) -> int:
        return max(0, round(part.sums.get("selected", 0) - part.sums.get("participants", 0) - failures(part)))

    def failures(part: PartRow) -> int:
        return round(part.sums.get("failed", 0))

    failed = Counter({part.key: failures(part) for part in sites})
    if failed.total() == total:
        return dict(+failed)
    silent = Counter({part.key: unanswered(part) for part in sites})
    silent -= Counter({part.key: unanswered(part) for part in in_open_round})
    return dict(failed + silent if failed.total() + silent.total() == total else +failed)


def named_dropouts(sites: Sequence[PartRow], dropouts: Mapping[str, int]) -> list[Row]:
    """The sites that dropped out most often, as the report lists them."""
    named: list[Row] = [
        {"node": part.site.node, "name": part.site.name, "dropouts": dropouts[part.key]}
        for part in sites
        if part.site and part.key in dropouts
    ]
    return sorted(named, key=lambda site: (-site["dropouts"], natural(_shown_name(site))))[:SITES_LISTED]


def site_rows(sites: Sequence[PartRow], dropouts: Mapping[str, int]) -> dict[str, Row]:
    """Each site as JSON, by key, the heaviest first."""
    rows: list[tuple[str, Row]] = [
        (part.key, site_document(part.site, part.sums) | {"dropouts": dropouts.get(part.key, 0)})
        for part in sites
        if part.site
    ]
    return dict(sorted(rows, key=lambda pair: -pair[1]["emissions_g"]["total"]))


def site_page(every: Sequence[Row], chosen: Iterable[Row], regions: Sequence[PartRow], listing: Listing) -> Row:
    """A page of the `chosen` sites, with the sum of all that it leaves out of `every`, and the sums by region."""
    listed, matching = listing.select(chosen, _text, _COLUMNS)
    on_page = set(map(id, listed))
    # A site that has moved is counted in its last region, and its energy in each region where it was used.
    sites_in = Counter(site["region"] for site in every)
    by_region = [
        {"region": part.key, "sites": sites_in[part.key]}
        | {name: by_phase(part.sums, unit)["total"] for name, unit in _AMOUNTS.items()}
        for part in regions
    ]
    return {
        "matching": matching,
        "sites": listed,
        "remainder": _summed([site for site in every if id(site) not in on_page]),
        "total": _summed(every),
        "regions": sorted(by_region, key=lambda region: -region["emissions_g"]),
    }


def flat_site(site: Row) -> Row:
    """A site with one plain value under each of `FLAT_COLUMNS`."""
    amounts = {column: site[name][phase] for column, (name, phase) in _BY_PHASE.items()}
    return {"site": _shown_name(site), "hardware": _hardware(site)} | {name: site[name] for name in _PLAIN} | amounts


def sites_csv(sites: Iterable[Row]) -> str:
    """A row for each site, with names that a spreadsheet will not run as formulas."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(FLAT_COLUMNS)
    for site in map(flat_site, sites):
        writer.writerow(spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in site.values())
    return text.getvalue()


def _text(site: Row) -> str:
    return f"{site['name'] or ''} {site['node']} {site['region'] or ''} {_hardware(site)}"


def _summed(sites: Sequence[Row]) -> Row:
    counts = {"sites": len(sites), "dropouts": sum(site["dropouts"] for site in sites)}
    return counts | {name: math.fsum(site[name]["total"] for site in sites) for name in _AMOUNTS}
