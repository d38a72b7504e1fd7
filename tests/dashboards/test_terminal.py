import pytest
from rich.console import Console

from fedgauge.dashboards import cells
from fedgauge.dashboards.live_view import live_view
from fedgauge.dashboards.report_view import report_view
from fedgauge.scoring.scoreboard import score_document
from support.batches import Run, energy, event, grid, hardware
from support.memory import Memory


def rendered(view):
    console = Console(width=120, color_system=None)
    with console.capture() as capture:
        console.print(view)
    return capture.get()


def test_users_text_is_neither_markup_nor_an_escape_sequence():
    run = Run("[red]run[/red]")
    run.add("a", grid(1, 5, "[/x]"), hardware(1, {"kind": "cpu", "name": "\x1b[2Jchip"}), energy(1), name="[b]site")

    text = rendered(report_view(Memory().feed(run.batches).report(run.federation)))
    for shown in ("[red]run[/red]", "[/x] (declared)", "\\x1b[2Jchip", "[b]site"):
        assert shown in text
    assert "\x1b" not in text


def test_the_live_view_shows_progress_and_a_falling_window():
    run = Run()
    run.add("server", event("config", 1, rounds=40))
    for number in range(1, 21):
        run.round(number, g_per_kwh=20 if number <= 10 else 795)

    text = rendered(live_view("mnist", [score_document(row) for row in Memory().feed(run.batches).scores()]))
    assert "round 20 of 40, running" in text
    (row,) = (line.split() for line in text.splitlines() if line.startswith("sustainability"))
    assert (row[1], row[2], row[-1][0], row[-1][-1]) == ("0.66", "0.65", "█", "▁")


@pytest.mark.parametrize(
    ("value", "expected"), [(None, "·"), (0, "0"), (0.014987, "14.99 mg"), (1, "1 g"), (2500, "2.5 kg"), (3e7, "30 t")]
)
def test_grams_are_shown_in_a_fitting_unit(value, expected):
    assert cells.grams(value) == expected
