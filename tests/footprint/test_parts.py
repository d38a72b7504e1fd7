"""The four parts: known answers, ranges, and sums that a reader can redo."""

from random import Random

import pytest
from hypothesis import strategies as st

from fedgauge.hardware_refs.devices import device_kind
from support.batches import LAPTOP, Run, energy, event, grid, transfer
from support.memory import Memory
from support.properties import for_all
from support.random_runs import random_run
from support.statements import HOUR, PARTS, XEON, close, hospitals, redone_from_json, statement_of, totals, work


def one_site(*events):
    run = Run()
    run.add("a", *events)
    return run


@pytest.mark.parametrize(
    ("model", "grams"),
    [(None, 89.6), ("data-centre", 0.4), ("medical-imaging", 4), ("fixed-line-2015", 24), ("Default", 89.6)],
)
def test_a_gigabyte_at_400_grams(model, grams):
    found = statement_of(one_site(grid(1, 400), transfer(1, 10**9)), network_model=model)
    assert found["communication_g"] == close({"low": 0.4, "value": grams, "high": 353.6})
    by_model = {one["name"]: one["communication_g"] for one in found["network_models"]}
    assert by_model[(model or "default").lower()] == close(grams)
    assert [by_model[name] for name in ("swd4", "wifi", "wired")] == close([23.6, 60.8, 171.6])


@pytest.mark.parametrize(("kwh_per_byte", "low", "high"), [(0, 0, 353.6), (5e-11, 0.4, 353.6), (2e-9, 0.4, 800)])
def test_the_range_holds_a_services_own_energy_per_byte(kwh_per_byte, low, high):
    memory = Memory(kwh_per_byte=kwh_per_byte).feed(one_site(grid(1, 400), transfer(1, 10**9)).batches)
    assert statement_of(memory)["communication_g"] == close({"low": low, "value": 4e11 * kwh_per_byte, "high": high})


def test_the_base_server_is_28_54_grams_an_hour():
    embodied = statement_of(one_site(*work(1, HOUR)))["embodied_g"]
    assert round(embodied["value"], 2) == 28.54
    assert embodied == close({"low": 5e5 / 52_560, "value": 1e6 / 35_040, "high": 2e6 / 26_280})


def test_on_a_clean_grid_making_a_server_outweighs_running_it():
    found = statement_of(one_site(*work(1, HOUR, 500, g_per_kwh=40, machine={"embodied_kg": 968})))
    assert (round(found["embodied_g"]["value"], 1), found["computing_g"]["value"]) == (27.6, close(20))
    assert found["dominant_assumptions"] == []  # the figure is the site's own


GPUS = {"kind": "gpu", "name": "NVIDIA H100", "count": 4}


@pytest.mark.parametrize(
    ("processors", "machine", "kg", "years"),
    [
        ([XEON, GPUS], None, 1600, 4),
        ([XEON, GPUS | {"count": 1}], None, 1150, 4),
        ([XEON, GPUS | {"used": False}], None, 1000, 4),
        ([XEON, GPUS], {"share": 0.25}, 850, 4),
        ([XEON, GPUS], {"embodied_kg": 3000, "lifespan_years": 6}, 3000, 6),
        ([XEON, GPUS], {"lifespan_years": 2}, 1600, 2),
        ([XEON], {"embodied_kg": 0}, 0, 4),
        ([{"kind": "cpu", "name": LAPTOP}], None, 181, 4),
        ([{"kind": "cpu", "name": "AMD FX-9590"}], None, 277, 4),
        ([{"kind": "cpu", "name": "Cortex-A76"}], None, 84, 4),
        ([{"kind": "cpu", "name": "Unheard-of 9000"}], None, 1000, 4),
    ],
)
def test_embodied_carbon_follows_the_hardware_and_what_the_site_says(processors, machine, kg, years):
    found = statement_of(one_site(*work(1, 2 * HOUR, processors=processors, machine=machine)))
    assert found["embodied_g"]["value"] == close(kg * 1000 * 2 / (years * 8760))


def test_hardware_that_changes_counts_for_its_own_rounds():
    run = one_site(*work(1, HOUR, processors=[{"kind": "cpu", "name": LAPTOP}]))
    run.add("a", *work(2, HOUR, processors=[XEON, GPUS]))
    assert statement_of(run)["embodied_g"]["value"] == close((181e3 + 1600e3) / 35_040)


KINDS = {
    "server": ["Intel(R) Xeon(R) Processor @ 2.10GHz", "AMD EPYC 7B12", "Neoverse-N1", "POWER9, altivec supported"],
    "desktop": [
        *("AMD Ryzen 9 7950X3D 16-Core Processor", "13th Gen Intel(R) Core(TM) i9-13900K", "Apple M2 Ultra"),
        *("AMD Ryzen Threadripper PRO 5995WX 64-Cores", "AMD Ryzen 5 5600G with Radeon Graphics"),
        *("Intel(R) Core(TM) i5-8500T CPU @ 2.10GHz", "Intel(R) Core(TM) Ultra 9 285K"),
    ],
    "laptop": [
        *("11th Gen Intel(R) Core(TM) i7-1165G7 @ 2.80GHz", "Intel(R) Core(TM) Ultra 7 155H", "Apple M3 Pro"),
        *("AMD Ryzen 7 7840HS w/ Radeon 780M Graphics", "Intel(R) Core(TM) i7-4700MQ CPU @ 2.40GHz"),
        *("12th Gen Intel(R) Core(TM) i7-1260P", "Snapdragon(R) X Elite - X1E78100", "AMD Ryzen AI 9 HX 370"),
    ],
    "phone or board": ["ARMv7 Processor rev 3 (v7l)", "BCM2835", "Qualcomm Snapdragon 8 Gen 2", "Apple A17 Pro"],
    None: ["", "QEMU Virtual CPU version 2.5+", "Intel Core Processor (Broadwell)"],
}


@pytest.mark.parametrize(("name", "kind"), [(name, kind) for kind, names in KINDS.items() for name in names])
def test_the_kind_of_a_machine_is_told_by_its_cpu(name, kind):
    assert device_kind(name) == kind


def width(**sources):
    events = grid(1, source=sources.pop("grid", "declared")), energy(1, **sources)
    computing = statement_of(one_site(*events))["computing_g"]
    assert computing["low"] < computing["value"] < computing["high"]
    return computing["high"] / computing["low"]


def test_the_worse_a_figure_was_obtained_the_wider_its_range():
    of_energy = [width(source=source) for source in ("measured", "declared", "estimated", "fallback")]
    of_grids = [width(grid=source) for source in ("series", "declared", "table", "inferred", "fallback")]
    assert (of_energy, of_grids) == (sorted(set(of_energy)), sorted(set(of_grids)))


@pytest.mark.parametrize(
    ("events", "reasons"),
    [
        ([energy(1)], {"communication": "No bytes", "embodied": "No hardware"}),
        ([energy(1, seconds=0.0), transfer(1)], {"idle": "No working time", "embodied": "No working time"}),
        ([transfer(1)], {"computing": "No energy", "idle": "No working time", "embodied": "No working time"}),
    ],
)
def test_a_part_without_evidence_is_null_and_says_why(events, reasons):
    found = statement_of(one_site(*events))
    assert {part for part in PARTS if found[f"{part}_g"] is None} == found["reasons"].keys() == reasons.keys()
    for part, reason in reasons.items():
        assert found["reasons"][part].startswith(reason)
        assert any(found["reasons"][part] in line for line in found["not_measured"])
        assert f"{part.capitalize()} emissions were not measured" in found["methods"]


def test_the_report_has_the_statements_footprint_and_keeps_its_totals():
    memory = Memory().feed(hospitals().batches)
    report, found = memory.report(), statement_of(memory)
    assert report["footprint"] == {key: found[key] for key in report["footprint"]}
    assert report["emissions_g"]["total"] == close(found["computing_g"]["value"] + found["communication_g"]["value"])
    assert found["total_g"]["value"] > report["emissions_g"]["total"]
    assert all(factor["unit"] and factor["source"] for factor in found["factors"])


def test_a_run_without_energy_has_a_footprint_of_nulls():
    footprint = Memory().feed(one_site(event("dataset", 1, counts={"a": 1})).batches).report()["footprint"]
    assert [footprint[f"{part}_g"] for part in (*PARTS, "total")] == [None] * 5


def test_a_site_that_moved_is_not_put_in_its_last_region():
    run = one_site(grid(1, 700, "ZA"), energy(1, 1.0))
    run.add("a", grid(2, 100, "CH"), energy(2, 1.0))
    (term,) = statement_of(run)["terms"]
    assert term["name"].startswith("several regions")
    assert term["emissions_g"]["value"] == close(800)


def test_many_regions_make_few_factors():
    run = Run()
    for number in range(100):
        run.add(f"c{number}", *work(1, 60, g_per_kwh=number, region=f"r{number}"), transfer(1))
    found = statement_of(run)
    assert len(found["terms"]) < 30
    assert found["computing_g"]["value"] == close(4950 * 100 * 60 / 3.6e6)


def with_machines(random, batches):
    """Gives an untidy run untidy times and machines."""
    for batch in batches:
        for one in batch["events"]:
            if one["type"] == "energy":
                one["seconds"] = random.choice([0.0, 2.0, random.uniform(0, 40)])
            if one["type"] == "hardware" and random.random() < 0.7:
                stated = {"id": random.choice("xyz"), "idle_watts": random.uniform(0, 90), "embodied_kg": 500.0}
                stated |= {"share": 0.5, "lifespan_years": 5.0, "idle_source": random.choice(["measured", "guessed"])}
                one["machine"] = {key: value for key, value in stated.items() if random.random() < 0.6}
    return batches


@for_all(st.integers())
def test_any_run_adds_up_in_every_way_and_in_any_order(seed):
    random = Random(seed)
    batches = with_machines(random, [*random_run(random), one_site(energy(1)).batches[0]])
    memory = Memory().feed(batches)
    whole, report = statement_of(memory), memory.report()

    assert redone_from_json(whole) == close(totals(whole))
    assert totals(whole)["computing", "value"] + totals(whole)["communication", "value"] == close(
        report["emissions_g"]["total"]
    )
    assert all(0 <= one["low"] <= one["value"] <= one["high"] for part in PARTS if (one := whole[f"{part}_g"]))
    assert whole["stragglers_idle_g"] <= totals(whole)["idle", "value"] * (1 + 1e-9)

    own = [statement_of(memory, site=site["node"]) for site in report["sites"] if site["energy_kwh"]["total"]]
    assert {key: sum(totals(site)[key] for site in own) for key in totals(whole)} == close(totals(whole))

    shuffled = Memory()
    mixed = random.sample(batches * 2, 2 * len(batches))
    for start in range(0, len(mixed), 25):
        shuffled.feed(mixed[start : start + 25]).report()  # so that late events revise what has been read
    assert statement_of(shuffled) == whole


def test_rounds_that_were_strays_count_like_any_other():
    run = Run()
    for number in (1, 2, 3, 5000, 5001, 5002, 900_000):
        run.add("a", *work(number, 36))
    found = statement_of(run)
    assert found["embodied_g"]["value"] == close(7 * 0.01 * 1e6 / 35_040)


def test_one_assumption_that_makes_most_of_a_total_is_named():
    memory = Memory().feed(one_site(grid(1, 400), energy(1, 4.489e-4), transfer(1, 10**9)).batches)
    summary = "One assumption, the energy per byte, makes 99.8% of {}. Computing alone is 179.6 mg."
    assert memory.report()["dominant_assumption"]["summary"] == summary.format(
        "the emissions of computing and communication"
    )
    found = statement_of(memory)
    assert [one["summary"] for one in found["dominant_assumptions"]] == [summary.format("the total")]
    assert summary.format("the total") in found["methods"]


def test_so_is_a_fallback_grid_and_a_typical_machine_but_no_measurement():
    assert Memory().feed(one_site(energy(1)).batches).report()["dominant_assumption"]["name"].startswith("a fallback")
    (typical,) = statement_of(one_site(*work(1, HOUR, 10)))["dominant_assumptions"]
    assert typical["share"] == close(28.5388 / 32.5388, 1e-5)
    measured = Memory().feed(one_site(*work(1, HOUR, 1000), transfer(1)).batches)
    assert (measured.report()["dominant_assumption"], statement_of(measured)["dominant_assumptions"]) == (None, [])
