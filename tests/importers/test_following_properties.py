"""Wherever a follower looks, and whenever it is killed, it ends with the figures of one import of the whole files."""

from contextlib import closing, suppress
from itertools import product
from pathlib import Path
from random import Random

import pytest

from fedgauge.cli.import_follower import PATIENCE_SECONDS, Follower
from fedgauge.cli.import_job import ImportJob
from fedgauge.collectors.importers.codecarbon import RunOptions
from fedgauge.errors import InputError, UnavailableError, UnknownFederationError
from fedgauge.infra.pipeline import open_pipeline
from fedgauge.settings import load_settings
from fedgauge.transports import open_transport
from support.environment import service
from support.growing_files import codecarbon_runs, federatedscope_run
from support.importing import caveats, differences, imported, report

QUICK = {(1, "folder"), (2, "folder")}
TRIALS = pytest.mark.parametrize(
    ("seed", "destination"),
    [
        pytest.param(*trial, marks=() if trial in QUICK else pytest.mark.full)
        for trial in product(range(6), ("folder", "http"))
    ],
    indirect=["destination"],
)


class KilledError(Exception):
    pass


class Trial:
    """A follower whose destination fails, and which is killed between looks and halfway through a send."""

    def __init__(self, path, random, options=None):
        self.path, self.random, self.now, self.is_faulty = path, random, 0.0, True
        self.job = ImportJob(load_settings(), "followed", options or RunOptions())
        self.restart()

    def restart(self):
        self.follower = Follower([self.path], self.job, self, lambda _: None, lambda: self.now)

    def send(self, records):
        fault = self.random.choice([None] * 6 + [KilledError, UnavailableError]) if self.is_faulty else None
        with closing(open_transport(self.job.settings)) as transport:
            if arrived := records[: self.random.randint(0, len(records))] if fault else records:
                transport.send(arrived)
        if fault:
            raise fault

    def step(self):
        if self.random.random() < 0.05:
            self.restart()
        if self.random.random() < 0.4:
            self.now += 0.1
            try:
                self.follower.look()
            except KilledError:
                self.restart()
            except UnavailableError:
                pass

    def settle(self):
        self.is_faulty = False
        self.follower.look()
        self.now += PATIENCE_SECONDS
        self.follower.look()


@pytest.fixture
def destination(request, tmp_path, monkeypatch):
    """Over HTTP the log cannot be read. The service has the same data folder, where the test reads its reports."""
    if request.param == "folder":
        yield request.param
        return
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        monkeypatch.setenv("FEDGAUGE_URL", up.url)
        yield request.param


def catch_up():
    with closing(open_pipeline(load_settings())) as pipeline:
        pipeline.catch_up(scores=True)


def is_finished():
    catch_up()
    with suppress(UnknownFederationError):
        return report("followed")["finished"]
    return False


def assert_as_one_import(*arguments, seconds_off=0):
    imported(*arguments, federation="whole")
    catch_up()
    found = differences("followed", "whole")
    ours, theirs = found.pop("/factsheet/system/avg_time_minutes", (0, 0))
    assert (found, abs(ours - theirs) * 60 <= seconds_off) == ({}, True)


@TRIALS
def test_a_federatedscope_run_ends_as_one_import_of_it(seed, destination):
    random, folder = Random(f"{seed} {destination}"), Path("exp")
    kind = {"stops_after": [None, None, 1][seed % 3], "stamped": seed % 2 == 0, "private": seed % 4 < 2}
    trial = Trial(folder, random)
    for _ in federatedscope_run(folder, random, rounds=3, trust=seed % 5 != 3, **kind):
        trial.step()
        if (folder / "eval_results.raw").exists() and random.random() < 0.1:
            assert not is_finished()
    trial.settle()

    assert trial.follower.has_ended
    assert_as_one_import(folder)
    assert sorted(caveats("followed")) == sorted(caveats("whole"))
    imported(folder, federation="followed")
    assert_as_one_import(folder)


@TRIALS
def test_codecarbons_files_end_as_one_import_of_them(seed, destination):
    random, path = Random(f"{seed} {destination}"), Path("runs/emissions.csv")
    path.parent.mkdir()
    per_row, imports_too = seed % 4 == 3, seed % 3 == 1
    flags = ["--round-per-row"] * per_row
    trial = Trial(path if seed % 2 else path.parent, random, RunOptions(round_per_row=per_row))
    for _ in codecarbon_runs(path, random, updates=seed % 4 == 2, backs_up=seed % 4 < 2):
        trial.step()
        if not imports_too:
            assert random.random() < 0.8 or not is_finished()
        elif random.random() < 0.2 and path.exists() and path.read_bytes().endswith(b"\n"):
            with suppress(InputError):  # It may have no row yet.
                imported(path.parent, *flags, federation="followed")
    if seed % 5 == 4:
        imported(path.parent, *flags, federation="followed")
    else:
        trial.settle()
        trial.follower.look(is_last=True)

    # CodeCarbon's times are whole seconds, so each row of a run gives it a slightly different start.
    assert_as_one_import(path.parent, *flags, seconds_off=1)
    assert not [text for text in caveats("followed") if "after they were imported" in text]
    imported(path.parent, *flags, federation="followed")
    assert_as_one_import(path.parent, *flags, seconds_off=1)
