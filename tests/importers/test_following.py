"""`import --follow`: the command itself, and what a follower does with files that it cannot simply add up."""

import gzip
import json
import os
import shutil
import signal
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from random import Random

import pytest

from fedgauge import Collector
from fedgauge.cli import import_follower
from fedgauge.cli.import_follower import PATIENCE_SECONDS, Follower
from fedgauge.cli.import_job import ImportJob
from fedgauge.errors import FormatError, InputError, UnknownFederationError
from fedgauge.settings import load_settings
from fedgauge.transports import open_transport
from support.codecarbon_files import row, table, write
from support.deployment import deployed
from support.environment import eventually, lasting_port, reference, run, service, start
from support.federatedscope_run import CONFIG, EMISSIONS, FILES, RESULTS
from support.growing_files import federatedscope_run
from support.importing import caveats, differences, imported, logged, report, totals, work

ROWS, LINES = EMISSIONS.splitlines(keepends=True), RESULTS.splitlines(keepends=True)


class Watching:
    """A follower in this process, whose clock the test sets."""

    def __init__(self, path, federation="old"):
        self.now, self.said, self.job = 0.0, [], ImportJob(load_settings(), federation)
        self.follower = Follower([Path(path)], self.job, self, self.said.append, lambda: self.now)

    def send(self, records):
        with closing(open_transport(self.job.settings)) as transport:
            transport.send(records)

    def look(self, *, patiently=False, is_last=False):
        self.follower.look(is_last=is_last)
        if patiently:
            self.now += PATIENCE_SECONDS
            self.follower.look()
        return self

    def times_said(self, words):
        return sum(words in message for message in self.said)


@contextmanager
def following(*arguments, env=None):
    """The command, once it has begun. `output()` is all that it has printed."""
    log = Path("follower.log")
    log.write_text("")
    process = start(["import", *arguments, "--follow"], env, log, log)
    process.output = log.read_text
    try:
        eventually(lambda: "Following" in process.output() or process.poll() is not None)
        yield process
    finally:
        process.kill()
        process.wait(60)
    assert "Traceback" not in process.output()


def kwh(federation="old"):
    with suppress(UnknownFederationError):
        return round(totals(federation)[0], 4)


def folder_of(**changed):
    """The small run's folder. Keys are the files' names without their suffix, and None leaves a file out."""
    Path("exp").mkdir(exist_ok=True)
    for name, text in FILES.items():
        if (text := changed.get(Path(name).stem, text)) is not None:
            Path("exp", name).write_text(text)
    return Path("exp")


def under_way(rows, lines):
    return folder_of(emissions="".join(ROWS[: rows + 1]), eval_results="".join(LINES[:lines]), factsheet=None)


def append(name, text):
    with Path(name).open("a") as file:
        file.write(text)


def test_the_command_shows_a_run_live_goes_on_after_a_kill_and_ends_with_it():
    steps = federatedscope_run(Path("exp"), Random(1))
    with following("exp", "--federation", "old") as first:
        eventually(lambda: "Waiting for something to import in exp" in first.output())
        while not Path("exp/eval_results.raw").exists() or "'Round': 2" not in Path("exp/eval_results.raw").read_text():
            next(steps)
        eventually(lambda: kwh() and totals()[2] == 2)
        assert not report()["finished"]
    with following("exp", "--federation", "old") as second:
        list(steps)
        assert second.wait(60) == 0
    assert "batches of old.\n" in second.output()

    imported("exp", federation="whole")
    assert differences("old", "whole") == {}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_following_of_codecarbon_with_all_its_rows_and_a_summary(ending):
    with following(write("a.csv", row(1, 10, 1.0)), "--json") as follower:
        eventually(lambda: kwh("digits") == 1)
        assert not report("digits")["finished"]
        write("a.csv", row(1, 10, 1.0), row(1, 30, 3.0))
        follower.send_signal(ending)
        assert follower.wait(60) == 0
    said, _, summary = follower.output().partition("{")
    assert (json.loads("{" + summary)["federations"], said.count("have no zone")) == (["digits"], 1)
    assert (kwh("digits"), report("digits")["finished"]) == (3, True)


def test_a_signal_leaves_a_federatedscope_run_unfinished_and_an_import_completes_it():
    with following(under_way(3, 2), "--federation", "old") as follower:
        eventually(lambda: kwh() == 3.5)
        follower.terminate()
        assert follower.wait(60) == 0
    assert "has not been seen to end" in follower.output()
    assert not report()["finished"]

    for name in ("old", "whole"):
        imported(folder_of(), federation=name)
    assert differences("old", "whole") == {}


@pytest.mark.full
def test_a_service_that_is_down_is_waited_for_and_a_deleted_run_is_imported_whole(tmp_path):
    port = lasting_port()
    remote = {"FEDGAUGE_URL": f"http://127.0.0.1:{port}"}
    with following(write("a.csv", row(1, 10, 1.0)), env=remote) as follower:
        eventually(lambda: "Cannot reach" in follower.output())
        write("a.csv", row(1, 10, 1.0), row(1, 30, 3.0))
        with service("up", "--port", port, log=tmp_path / "log"):
            eventually(lambda: kwh("digits") == 3)
            follower.terminate()
            assert (follower.wait(60), follower.output().count("Cannot reach")) == (0, 1)

            run("delete", "digits", "--yes")
            assert kwh("digits") is None
            run("import", "a.csv", env=remote)
            eventually(lambda: kwh("digits") == 3 and report("digits")["finished"])


@pytest.mark.full
def test_over_http_a_run_that_was_deleted_takes_its_corrected_file(tmp_path):
    with service("up", "--port", 0, log=tmp_path / "log") as up:
        remote = {"FEDGAUGE_URL": up.url}
        with following(write("a.csv", row(1, 10, 1.0), row(2, 10, 2.0)), env=remote) as follower:
            eventually(lambda: kwh("digits") == 3)
            follower.terminate()
            assert follower.wait(60) == 0
        run("delete", "digits", "--yes")
        run("import", write("a.csv", row(1, 10, 1.0, emissions=0.5), row(2, 10, 1.5)), env=remote)
        eventually(lambda: kwh("digits") == 2.5)
    assert totals("digits") == pytest.approx((2.5, 0.56, 2))


def test_ending_while_the_service_is_down_says_that_not_all_was_sent():
    with following(write("a.csv", row(1, 10, 1.0)), env={"FEDGAUGE_URL": f"http://127.0.0.1:{lasting_port()}"}) as one:
        eventually(lambda: "Cannot reach" in one.output())
        one.terminate()
        assert one.wait(60) == 1
    assert "Not all was sent" in one.output()


def test_a_pipe_cannot_be_followed():
    os.mkfifo("pipe")
    assert "pipe is a pipe or a device, and cannot be followed" in run("import", "pipe", "--follow", expect=2).stderr


def test_a_file_of_another_kind_is_refused_once_it_is_clear_that_it_is_not_half_written():
    Path("a.csv").write_text("timestamp,watts\n2025-01-01,3\n")
    watching = Watching("a.csv").look()
    with pytest.raises(InputError, match=r"^a\.csv: neither batches"):
        watching.look(patiently=True)


def test_files_that_have_not_changed_are_not_read_and_what_was_sent_is_not_sent_again(monkeypatch):
    watching = Watching(under_way(3, 2)).look(patiently=True)
    with monkeypatch.context() as patched:
        patched.setattr(import_follower, "copied", lambda *_: pytest.fail("the files were read"))
        watching.look(patiently=True)
    under_way(4, 3)
    watching.look()
    assert len(logged()) == len({(batch["stream"], batch["seq"]) for batch in logged()})
    assert (kwh(), watching.times_said("no times")) == (4.5, 1)


def test_a_row_waits_for_the_result_that_names_its_client():
    watching = Watching(under_way(5, 3)).look(patiently=True)
    assert [node for _, node, _ in work()] == ["client-1", "client-2", "server", "client-1"]
    under_way(5, 4)
    watching.look()
    assert work()[-1] == (2, "client-3", 4.0)


def test_rows_that_get_no_results_go_by_their_place_after_a_wait():
    Path("saved.csv").write_text("".join(ROWS[:4]).strip())
    watching = Watching("saved.csv").look()
    assert logged() == []
    watching.look(patiently=True)
    assert (kwh(), watching.times_said("by their place")) == (3.5, 1)


@pytest.mark.parametrize("late", ["emissions", "eval_results", "config", "factsheet"])
def test_a_copy_may_bring_the_files_in_any_order(late):
    watching = Watching(folder_of(**{late: None})).look()
    text = next(text for name, text in FILES.items() if name.startswith(late))
    for end in range(0, len(text), len(text) // 5):
        folder_of(**{late: text[:end]})
        watching.look()
        assert not kwh() or not report()["finished"]
    folder_of()
    watching.look(patiently=True)

    imported("exp", federation="whole")
    assert (differences("old", "whole"), caveats(), watching.follower.has_ended) == ({}, caveats("whole"), True)


def test_a_run_that_was_imported_while_it_ran_is_followed_to_its_end():
    config = CONFIG.replace("/sub_exp_20250314120000", "")
    (under_way(3, 2) / "config.yaml").write_text(config)
    imported("exp")
    (under_way(5, 4) / "config.yaml").write_text(config)
    watching = Watching("exp").look()
    assert (kwh(), report()["finished"]) == (8.5, False)
    folder_of(config=config)
    watching.look(patiently=True)

    imported("exp", federation="whole")
    assert differences("old", "whole") == {}


def test_finished_files_without_their_last_line_ends_are_read_whole():
    Watching(folder_of(emissions=EMISSIONS.strip(), eval_results=RESULTS.strip())).look(patiently=True)
    imported("exp", federation="whole")
    assert differences("old", "whole") == {}


def test_an_archive_that_stays_half_written_is_not_read():
    folder = folder_of()
    (folder / "eval_results.raw.gz").write_bytes(gzip.compress(RESULTS.encode())[:60])
    Watching(folder).look(patiently=True)
    assert (kwh(), report()["finished"], len(caveats())) == (9, False, 1)


def test_a_damaged_row_is_named_once_and_the_rest_is_as_in_one_import():
    damaged = [*ROWS[:2], "client,100.0,0.\n", *ROWS[3:]]
    watching = Watching("exp")
    for rows, lines in [(2, 1), (3, 2), (4, 2), (5, 3), (6, 4), (7, 6)]:
        folder_of(emissions="".join(damaged[:rows]), eval_results="".join(LINES[:lines]), factsheet=None)
        watching.look()
    folder_of(emissions="".join(damaged))
    watching.look(patiently=True)

    imported("exp", federation="whole")
    assert (differences("old", "whole"), sorted(caveats())) == ({}, sorted(caveats("whole")))
    assert watching.times_said("exp/emissions.csv, line 3") == 1


def test_another_run_in_the_folder_ends_the_following_and_leaves_a_caveat():
    watching = Watching(under_way(3, 2)).look()
    folder_of(emissions=EMISSIONS.replace("0.2,", "0.3,").replace("2.0,12", "3.0,12"))
    with pytest.raises(InputError, match=r"^exp/emissions\.csv, line 3: 'old' holds a run whose row 2 differs"):
        watching.look()
    assert (kwh(), sum("its files were replaced" in text for text in caveats())) == (3.5, 1)


def test_results_that_change_after_they_were_sent_leave_a_caveat():
    watching = Watching(under_way(3, 2)).look()
    folder_of(eval_results=RESULTS.replace("Client #2", "Client #4"))
    watching.look(patiently=True)
    assert (kwh(), watching.times_said("no longer agree")) == (9, 1)
    assert sum("no longer agree" in text for text in caveats()) == 1


@pytest.mark.parametrize(
    ("rows", "total", "words"),
    [
        ([row(1, 30, 2.0)], 3, "changed after they were imported"),
        ([row(1, 10, 1.0)], 3, "changed after they were imported"),
        ([row(1, 30, 3.0, emissions=0.9)], 3, "changed after they were imported"),
        ([row(2, 10, 1.0)], 4, "left the followed files"),
    ],
)
def test_codecarbon_rows_that_contradict_what_was_sent_leave_a_caveat(rows, total, words):
    watching = Watching(write("a.csv", row(1, 10, 1.0), row(1, 30, 3.0))).look()
    write("a.csv", *rows)
    watching.look(patiently=True).look(is_last=True)
    assert (kwh(), watching.times_said(words), sum(words in text for text in caveats())) == (total, 1, 1)


def test_a_file_that_stays_cut_short_for_a_while_leaves_no_caveat_and_a_replaced_one_does():
    rows = [row(1, 10, 1.0), row(1, 30, 3.0), row(2, 10, 2.0)]
    watching = Watching(write("a.csv", *rows)).look()
    before = caveats()
    for count in (1, 2, 3):
        write("a.csv", *rows[:count])
        watching.look(patiently=True)
    assert (kwh(), caveats()) == (5, before)
    write("a.csv", row(3, 10, 4.0))
    watching.look(patiently=True)
    assert (kwh(), sum("left the followed files" in text for text in caveats())) == (9, 1)


def test_a_backup_counts_only_if_it_was_the_followed_file():
    write("a.csv.bak", row(1, 10, 100.0))
    Watching(write("a.csv", row(2, 10, 1.0))).look()
    Path(write("a.csv", row(2, 10, 1.0), row(3, 10, 2.0))).rename("a.csv.bak_0.bak")
    Watching(write("a.csv", row(4, 10, 4.0, wue=0))).look()
    assert totals()[::2] == (7, 3)


def test_a_row_is_not_read_at_a_line_break_inside_a_quoted_cell():
    text = table(row(1, 10, 1.0), row(2, 10, 2.0, os='"Linux\n6.1"'))
    Path("a.csv").write_text(text[: text.index('6.1"')])
    watching = Watching("a.csv").look(patiently=True)
    Path("a.csv").write_text(text)
    watching.look()
    assert (kwh(), watching.times_said("Left out")) == (3, 0)


def test_a_tracker_that_is_inside_a_line_at_the_end_is_not_finished():
    Path("a.csv").write_text(table(row(1, 10, 1.0), row(1, 30, 3.0))[:-2])
    watching = Watching("a.csv").look(is_last=True)
    assert (kwh(), report()["finished"], watching.times_said("a.csv: The last line has no end")) == (1, False, 1)


def test_a_last_row_that_lacks_only_its_line_end_counts_once_the_file_is_at_rest():
    Path("a.csv").write_text(table(row(1, 10, 1.0), row(1, 30, 3.0)).strip())
    watching = Watching("a.csv").look()
    assert kwh() == 1
    watching.look(is_last=True)
    assert (kwh(), report()["finished"]) == (3, True)


def test_batches_are_followed_too():
    imported(write("a.csv", row(1, 10, 1.0), row(2, 10, 2.0)), federation="source")
    text = run("export", "source").stdout
    Path("b.jsonl").write_text(text[:-50])
    watching = Watching("b.jsonl").look(patiently=True)
    assert kwh() == 1
    append("b.jsonl", text[-50:])
    watching.look()
    assert (kwh(), len(logged())) == (3, 2)


def test_a_collectors_exported_batches_count_again_after_its_run_was_deleted():
    with Collector("old", node="a", location="CH") as client:
        client.sent(1, 1000)
    Path("b.jsonl").write_text(run("export", "old").stdout)
    run("delete", "old", "--yes")
    Watching("b.jsonl").look()
    assert report()["bytes"]["uplink"] == 1000


def test_a_journal_with_a_torn_line_is_read_and_one_of_a_later_release_is_refused(data_dir):
    job = ImportJob(load_settings(url="http://127.0.0.1:9"))
    job.journal("f").add([{"stream": "s", "seq": 1}])
    (path,) = (data_dir / "imports").iterdir()
    append(path, '\n{"v": 1, "opt')
    job.journal("f").add([{"stream": "s", "seq": 2}])
    assert list(job.journal("f").streams()["s"]) == [1, 2]
    append(path, '\n{"v": 2}')
    with pytest.raises(FormatError, match="format version 2"):
        job.journal("f").streams()


@pytest.mark.full
@pytest.mark.parametrize("scenario", ["scenario_a", "scenario_b"])
def test_the_thesis_runs_end_as_one_import_of_them(scenario):
    source, folder = reference(f"federatedtrust/{scenario}"), Path("exp")
    rows = (source / "emissions.csv").read_bytes()
    results = gzip.decompress((source / "eval_results.raw.gz").read_bytes())
    folder.mkdir()
    shutil.copyfile(source / "config.yaml", folder / "config.yaml")
    watching, seen = Watching(folder), set()
    for step in range(1, 8):
        (folder / "emissions.csv").write_bytes(rows[: len(rows) * step // 7])
        (folder / "eval_results.raw").write_bytes(results[: len(results) * step // 7])
        (watching := Watching(folder) if step % 5 == 0 else watching).look()
        seen.add((totals()[2], report()["finished"]))
    assert len(seen) > 3
    assert not any(finished for _, finished in seen)
    shutil.copytree(source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    folder.chmod(0o700)
    (folder / "eval_results.raw").unlink()
    watching.look()

    imported(source, federation="whole")
    assert (differences("old", "whole"), caveats(), watching.follower.has_ended) == ({}, caveats("whole"), True)


@pytest.mark.full
def test_on_kafka_a_follower_that_is_killed_goes_on_whether_or_not_it_can_read_the_log(cluster_env, tmp_path):
    with deployed(cluster_env(), tmp_path) as cluster:
        blind = {name: value for name, value in cluster.env.items() if "INFLUX" not in name}

        def sent(federation):
            return b"".join(cluster.pipeline.payloads(federation)).count(b'"energy"')

        for name, env in (("reading", cluster.env), ("blind", blind)):
            with following(write("a.csv", row(1, 10, 1.0)), "--federation", name, env=env):
                eventually(lambda name=name: sent(name), 120)
            with following(write("a.csv", row(1, 30, 3.0), row(2, 10, 4.0)), "--federation", name, env=env) as second:
                second.terminate()
                assert second.wait(120) == 0
        with following(under_way(4, 3), "--federation", "scope", env=cluster.env) as follower:
            eventually(lambda: sent("scope"), 120)
            (folder_of() / "federatedtrust_results.json").write_text("{}")
            assert follower.wait(120) == 0
        cluster.settle()
        found = [cluster.get(name, "report") for name in ("reading", "blind", "scope")]
    assert [one["energy_kwh"]["training"] for one in found] == [7, 7, 8]
    assert {(one["rounds"], one["finished"]) for one in found} == {(2, True)}
