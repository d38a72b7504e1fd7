"""What a statement says to a reader, section by section."""

from collections.abc import Iterator, Sequence

from fedgauge.amounts import GRAMS, number, scaled
from fedgauge.dashboards.statement.blocks import Block, Bullets, Heading, Paragraph, Table
from fedgauge.scoring.footprint.factors import PARTS
from fedgauge.scoring.footprint.statement import Statement
from fedgauge.scoring.footprint.stragglers import STRAGGLER_FACTOR
from fedgauge.text import counted

_SCENARIOS = ("low", "value", "high")
_TIMES = (("days", 86_400.0), ("h", 3600.0), ("min", 60.0), ("s", 1.0))


def title(statement: Statement) -> str:
    """The statement's title."""
    site = statement["site"]
    whose = f"{site['name'] or site['node']}, a site of " if site else ""
    return f"Carbon statement: {whose}{statement['federation']}"


def document(statement: Statement) -> Iterator[Block]:
    """The whole statement."""
    yield Heading(title(statement), 1)
    extent = [counted(statement["rounds"], "round")]
    extent += [] if statement["site"] else [counted(statement["site_count"], "node")]
    period = f"The run reported from {statement['first_event_at']} to {statement['last_event_at']}."
    yield Paragraph(f"{' on '.join(extent)}. {period} Made by {statement['made_by']}.")
    yield from result(statement)
    yield from (Heading("Methods"), Paragraph(statement["methods"]))
    yield from limits(statement, statement["caveats"])
    yield from _stragglers(statement)
    yield from _outcomes(statement)
    yield from _network_models(statement)
    yield from _calculation(statement)


def result(statement: Statement) -> Iterator[Block]:
    """The four parts and their total, and any assumption that makes most of it."""

    def row(part: str) -> list[str]:
        found = statement[f"{part}_g"]
        return [part.capitalize(), *([_grams(found[one]) for one in _SCENARIOS] if found else ["", "not measured", ""])]

    yield Table(("CO2e", "Low", "Value", "High"), [*map(row, (*PARTS, "total"))], range(1, 4), has_total=True)
    yield Paragraph("Low and high are scenarios: every uncertain factor at its low value, or at its high one.")
    yield from (Paragraph(one["summary"], is_notice=True) for one in statement["dominant_assumptions"])


def limits(statement: Statement, caveats: Sequence[str], level: int = 2) -> Iterator[Block]:
    """The boundary, what was not measured, and the caveats."""
    boundary = statement["boundary"]
    yield Heading("Boundary", level)
    yield Bullets([f"Inside: {boundary['inside']}", f"Outside: {boundary['outside']}"])
    for heading, items in (("Not measured", statement["not_measured"]), ("Caveats", caveats)):
        yield Heading(heading, level)
        yield Bullets(items) if items else Paragraph("None.")


def _stragglers(statement: Statement) -> Iterator[Block]:
    if statement["idle_g"] is None:
        return
    listed, count = statement["stragglers"], statement["straggler_count"]
    rule = f"A straggler took over {STRAGGLER_FACTOR} times as long in a round as the median site."
    yield Heading("Stragglers")
    if not listed:
        yield Paragraph(f"{rule} {'This site was never one.' if statement['site'] else 'There was none.'}")
        return
    cost = _grams(statement["stragglers_idle_g"])
    if statement["site"]:
        yield Paragraph(f"{rule} Waiting for this site cost {cost}, which is in the others' statements, and not here.")
    else:
        most = f" These {len(listed)} cost the most." if count > len(listed) else ""
        yield Paragraph(f"{rule} Waiting for {counted(count, 'straggler')} cost {cost} of the idle part.{most}")
    rows = [[one["site"], f"{one['rounds']:,}", _time(one["delay_seconds"]), _grams(one["idle_g"])] for one in listed]
    yield Table(("Site", "Rounds", "Time added", "Others' idle CO2e"), rows, range(1, 4))


def _outcomes(statement: Statement) -> Iterator[Block]:
    outcomes, per_sample = statement["outcomes"], "unknown, since no samples were reported"
    if outcomes["samples"]:
        per_sample = (
            f"{_grams(outcomes['per_sample_g'])}, over {outcomes['samples']:,} samples trained on in all rounds"
        )
    items = [f"Per round: {_grams(outcomes['per_round_g'])}.", f"Per sample: {per_sample}."]
    if statement["learning"]:
        items += [*_learning(statement["learning"], outcomes["emissions_g"]), _cleanest(statement["cleanest_hours"])]
    yield Heading("What it bought")
    model = outcomes["network_model"]
    how = f"by the network model {model}" if model else "as the run was counted and as its report gives them"
    yield Paragraph(f"These divide the {_grams(outcomes['emissions_g'])} of computing and communication, {how}.")
    yield Bullets(items)


def _learning(learning: Statement, total_g: float) -> Iterator[str]:
    goal, best, reached, plateau = (
        learning[key] for key in ("accuracy", "best_accuracy", "to_accuracy", "after_plateau")
    )
    if best is None:
        yield "To reach an accuracy: unknown, since none was reported."
    elif reached:
        yield f"To reach {_percent(goal)} accuracy: {_grams(reached['emissions_g'])}, by round {reached['round']:,}."
    else:
        yield f"An accuracy of {_percent(goal)} was not reached. The best was {_percent(best)}."
    if plateau is None:
        yield "After the model stopped improving: unknown, since no accuracy or loss was reported."
    elif not plateau["rounds"]:
        yield "After the model stopped improving: nothing. It was still improving in the last round."
    else:
        margin = number(100 * plateau["margin"])
        change = f"rose by {margin} points" if plateau["measure"] == "accuracy" else f"fell by {margin}%"
        share = f" ({plateau['emissions_g'] / total_g:.0%})" if total_g else ""
        yield (
            f"After the model stopped improving: {_grams(plateau['emissions_g'])}{share}, in the "
            f"{counted(plateau['rounds'], 'round')} after round {plateau['round']:,}. From there its "
            f"{plateau['measure']} {change} at most."
        )


def _cleanest(what_if: Statement | None) -> str:
    if what_if is None:
        return "In the cleanest hours only: unknown without an hourly series for a whole day. --grid-series gives one."
    saving, share = what_if["saving_g"], abs(what_if["saving_share"])
    effect = f"saved {_grams(saving)}" if saving >= 0 else f"added {_grams(-saving)}"
    means = f"{number(what_if['g_per_kwh'])} g/kWh in place of {number(what_if['g_per_kwh_as_run'])}"
    part = what_if["share_of_energy"]
    return (
        f"What if: working only in each day's cleanest {what_if['hours_per_day']} hours would have {effect} "
        f"({share:.0%}; {means}), and ended {_time(what_if['delay_seconds'])} later, where the run took "
        f"{_time(what_if['duration_seconds'])}. Machines are taken to be off or put to other use in between."
    ) + (f" It covers the {part:.0%} of the energy that has an hourly series." if part < 0.995 else "")


def _network_models(statement: Statement) -> Iterator[Block]:
    if models := statement["network_models"]:
        yield Heading("Communication by other network models")
        yield Paragraph(
            "A figure per byte allocates a share of the network's energy. It does not predict what sending less would "
            "save (Mytton, Lundén and Malmodin, doi:10.1111/jiec.13512)."
        )
        rows = [[m["name"], number(m["kwh_per_byte"] * 1e9), _grams(m["communication_g"]), m["source"]] for m in models]
        yield Table(("Model", "kWh/GB", "CO2e", "Source"), rows, range(1, 3))


def _calculation(statement: Statement) -> Iterator[Block]:
    label = {factor["name"]: f"F{place}" for place, factor in enumerate(statement["factors"], 1)}
    yield Heading("The calculation")
    yield Paragraph(
        "Each part is the sum of its terms, in grams of CO2e. For a scenario, take every factor from that column. "
        "Where several sites share a term, its intensity and its power are their weighted means."
    )
    terms = [
        [
            term["part"],
            term["name"],
            " / ".join([" × ".join(map(label.__getitem__, term["multiply"])), *map(label.__getitem__, term["divide"])]),  # noqa: RUF001
            *(_exact(term["emissions_g"][one]) for one in _SCENARIOS),
        ]
        for term in statement["terms"]
    ]
    yield Table(("Part", "Term", "Formula", "Low", "Value", "High"), terms, range(3, 6))
    yield Heading("Factors")
    factors = [
        [label[one["name"]], one["name"], *(_exact(one[key]) for key in _SCENARIOS), one["unit"], one["source"]]
        for one in statement["factors"]
    ]
    yield Table(("No.", "Factor", "Low", "Value", "High", "Unit", "Source"), factors, range(2, 5))


def _grams(value: float) -> str:
    return scaled(value, GRAMS) if value else "0 g"


def _exact(value: float) -> str:
    """A number with enough digits to calculate with, in a form that a calculator takes."""
    return f"{value:.0f}" if 1e6 <= value < 1e15 else f"{value:.6g}"


def _time(seconds: float) -> str:
    unit, size = next((one for one in _TIMES if seconds >= 2 * one[1]), _TIMES[-1])
    return f"{number(seconds / size, 3)} {unit}"


def _percent(share: float) -> str:
    return f"{number(100 * share)}%"
