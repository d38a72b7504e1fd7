"""From a command's bytes to its rounds."""

import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgauge.collectors.meters.meter import Device, Draw
from fedgauge.collectors.wrapper import rounds
from fedgauge.collectors.wrapper.lines import LineScanner, Sighting, round_pattern
from fedgauge.collectors.wrapper.metering import Usage
from fedgauge.collectors.wrapper.rounds import RoundCounter

ROUND = r"Round (\d+)"


def numbers(pattern, *pieces):
    scanner = LineScanner(round_pattern(pattern))
    return [line.number for piece in pieces for line in scanner.feed(piece, 0.0)]


def follow(*texts, **options):
    """Each boundary as the round that it ends and the one that it begins, and the doubts."""
    counter = RoundCounter(**options)
    lines = [Sighting(0.0, None if text is None else str(text)) for text in texts]
    return [(one.ended, one.begun) for line in lines for one in counter.boundaries([line])], counter.doubts


OUTPUT = (
    b"\x1b[92mINFO \x1b[0m: Round \x1b[1;31m1\x1b[0m\r\n\xff\x00\xfe\n"
    b"\rRound 2: 10%\rRound 2: 90%\r\x1b]0;Round 77\x07\n"
    b"Runde \xc3\xbc Round 345\nRound 346 and Round 999\nRound x\n"
)


@given(st.lists(st.integers(0, len(OUTPUT)), max_size=40).map(sorted))
def test_the_lines_found_do_not_depend_on_where_reads_end(cuts):
    pieces = [OUTPUT[start:end] for start, end in zip([0, *cuts], [*cuts, len(OUTPUT)], strict=True)]
    assert numbers(ROUND, *pieces) == ["1", "2", "2", "345", "346"]


def test_a_pattern_may_be_anchored_have_alternatives_and_hold_any_letter():
    output = "第3轮\nepoch 4\r\n epoch 5\nepoch 6 of 9\n".encode()
    assert numbers(r"^epoch (\d+)$|第(\d+)轮", *(bytes([byte]) for byte in output)) == ["3", "4"]


def test_a_progress_bar_counts_from_when_it_was_drawn():
    scanner = LineScanner(round_pattern(ROUND))
    assert scanner.feed(b"\rRound 1: 0%", 1.0) == [Sighting(1.0, "1")]
    assert scanner.feed(b"\rRound 2", 2.0) == []  # it may yet become 20
    assert scanner.feed(b"\rRound 3", 3.0) == [Sighting(2.0, "2")]
    assert scanner.feed(b"0\n", 4.0) == [Sighting(4.0, "30")]


def test_an_endless_line_takes_little_memory_and_both_its_ends_are_searched():
    dots = [b"." * 65_536] * 300
    tracemalloc.start()
    found = numbers(ROUND, b"Round 1", *dots, b"\n", *dots, b"Round 2\n")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found, peak < 1e6) == (["1", "2"], True)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([1, 1, 2, 2, 3], [(None, 1), (1, 2), (2, 3)]),
        ([0, 1, 2], [(None, 1), (1, 2), (2, 3)]),
        ([None, None, None], [(None, 1), (1, 2), (2, 3)]),
        ([500, 501], [(None, 500), (500, 501)]),
        (["999", "1,000"], [(None, 999), (999, 1000)]),
        ([5, 0, 1], [(None, 5), (None, 1), (1, 2)]),
        ([1, 2, 2024, 3], [(None, 1), (1, 2), (2, 2024), (2, 3)]),
        ([1, 2, 2024, 2], [(None, 1), (1, 2), (2, 2024), (None, 2)]),
    ],
    ids=["repeats", "from 0", "no group", "resumed", "thousands", "a heading", "a stray", "a stray within a round"],
)
def test_lines_begin_rounds(texts, expected):
    assert follow(*texts) == (expected, set())


def test_the_first_round_can_be_stated():
    assert follow(0, 1, 2, first_round=1)[0] == [(None, 1), (1, 2)]
    assert follow(7, 8, first_round=0)[0] == [(None, 8), (8, 9)]


def test_lines_can_end_rounds():
    assert follow(0, 1, 1, 9, line_ends_round=True) == ([(1, 2), (2, 3), (10, 11)], set())


@pytest.mark.parametrize("earlier", [0, 50, 120])
def test_an_earlier_round_is_passed_over_with_a_doubt(earlier):
    assert follow(50, 100, 150, earlier) == ([(None, 50), (50, 100), (100, 150)], {rounds.WENT_BACK})


@pytest.mark.parametrize("text", ["", "x", "-2", "2.5", "1798761600", "9" * 5000], ids=lambda text: text[:10])
def test_what_is_no_round_number_is_passed_over_with_a_doubt(text):
    assert follow(1, text, 2) == ([(None, 1), (1, 2)], {rounds.NO_NUMBER})


def test_many_rounds_at_once_after_a_silence_are_taken_for_buffering():
    counter = RoundCounter()
    counter.boundaries([Sighting(10.0, None)])
    counter.boundaries([Sighting(10.01, None)] * 5)
    assert counter.doubts == set()
    counter.boundaries([Sighting(20.0, None)] * 5)
    assert counter.doubts == {rounds.CAME_TOGETHER}


def test_a_reading_is_cut_by_time_and_loses_nothing():
    cpu = Device("cpu", "any", "cpu_time", "estimated")
    reading, parts = Usage(10, 20, {cpu: Draw(cpu, 100)}), []
    for until in (5, 12, 11, 17, 25, 30):
        reading.move_to(part := Usage(0, 0), until)
        parts.append(part.draws[cpu].kwh)
    assert parts == pytest.approx([0, 20, 0, 50, 30, 0])
