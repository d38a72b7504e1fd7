import json
from pathlib import Path

import pytest

from fedgauge import Collector
from fedgauge.hardware_refs.passmark import PINNED_SHA256
from fedgauge.settings import Settings
from support.environment import eventually, free_port, reference, run, run_json, service
from support.memory import metrics
from support.web import mock_server

ACME = "Acme(R) Z-9000 CPU @ 2.00GHz"


@pytest.fixture
def table():
    Path("cpus.csv").write_text("cpuName,cpuMark,TDP\nAcme Z-9000,5000,10\n")
    return "cpus.csv"


def test_imports_add_up_and_an_override_wins(table):
    assert run_json("hardware", "lookup", ACME) == {"match": None, "mark_per_watt": None, "source": "unknown"}
    Path("gpus.csv").write_text("gpuName,G3Dmark,TDP\nAcme Z-9000,300,100\n")
    assert run_json("hardware", "import", table) == {"cpus": 1, "gpus": 0}
    assert "0 CPUs and 1 GPU" in run("hardware", "import", "gpus.csv").stdout
    assert run_json("hardware", "lookup", ACME) == {"match": "Acme Z-9000", "mark_per_watt": 500, "source": "table"}
    assert "3 marks per watt" in run("hardware", "lookup", ACME, "--kind", "gpu").stdout
    Path("fedgauge.toml").write_text('[mark_per_watt]\n"acme z9000" = 42')
    assert run_json("hardware", "lookup", ACME) == {"match": "Acme Z-9000", "mark_per_watt": 42, "source": "override"}


def test_one_bad_file_loads_nothing(table, data_dir):
    assert "missing.csv" in run("hardware", "import", table, "missing.csv", expect=2).stderr
    assert not (data_dir / "hardware.json").exists()


@pytest.mark.parametrize(("content", "expected"), [('{"v": 2}', "Upgrade fedgauge"), ("{", "is damaged")])
def test_a_stored_table_that_cannot_be_read_is_left_alone_and_stops_no_training(table, data_dir, content, expected):
    (data_dir / "hardware.json").write_text(content)
    assert expected in run("hardware", "import", table, expect=2).stderr
    assert (data_dir / "hardware.json").read_text() == content
    with Collector("mnist", location="CH") as client, client.training(round=1):
        pass
    (data_dir / "hardware.json").unlink()
    assert run_json("report", "mnist")["energy_kwh"]["training"] > 0


def test_a_version_1_table_opens(data_dir):
    (data_dir / "hardware.json").write_text(
        '{"v": 1, "rows": [["cpu", "Acme Z-9000", 80.0, 10.0], ["gpu", "X", 1, null]]}'
    )
    assert run_json("hardware", "lookup", ACME)["mark_per_watt"] == 8


@pytest.mark.parametrize("holder", ["site", "server"])
def test_a_table_on_either_machine_reaches_the_score(table, tmp_path, holder):
    server = {"FEDGAUGE_DATA_DIR": str(tmp_path / "server")}
    with service("up", "--port", free_port(), log=tmp_path / "log", env=server) as process:
        run("hardware", "import", table, env=server if holder == "server" else None)
        with Collector("mnist", cpu=ACME, url=process.url) as client:
            with client.training(round=1):
                pass
            assert client.flush(60)
        metric = metrics(run_json("report", "mnist", env={"FEDGAUGE_URL": process.url}))[
            "avg_power_performance_clients"
        ]
    assert (metric["value"], metric["source"]) == (500, "table")


@pytest.mark.full
def test_fetch_loads_the_pinned_copies():
    files = {f"/data/{name}": reference(f"passmark/{name}").read_bytes() for name in PINNED_SHA256}
    with mock_server(lambda path: (200, files[path])) as server:
        assert run_json("hardware", "fetch", "--url", f"{server.url}/data/") == {"cpus": 3825, "gpus": 2317}
    assert run_json("hardware", "lookup", "Tesla T4", "--kind", "gpu")["match"] == "Tesla T4"


@pytest.mark.parametrize(("status", "expected"), [(200, "SHA-256"), (404, "answered 404")])
def test_fetch_loads_nothing_else(table, data_dir, status, expected):
    with mock_server(lambda _: (status, Path(table).read_bytes())) as server:
        assert expected in run("hardware", "fetch", "--url", server.url, expect=1).stderr
    assert not (data_dir / "hardware.json").exists()


def test_grid_lookup_gives_a_figure_or_a_suggestion():
    assert run_json("grid", "lookup", "kosovo") == {"region": "XK", "g_per_kwh": 769, "source": "table"}
    assert "CH's is used" in run("grid", "lookup", "Zurich").stdout
    assert "Did you mean 'Switzerland'" in run("grid", "lookup", "Swizerland", expect=2).stderr


def test_grid_lookup_reads_a_series_at_a_time():
    Path("grid.csv").write_text("time,zone,value\n2025-03-01T10:00Z,DE,123\n")
    series = ("grid", "lookup", "--series", "grid.csv")
    assert run_json(*series, "--at", "2025-03-01T10:30Z") == {"region": "DE", "g_per_kwh": 123, "source": "series"}
    assert run_json(*series, "DE")["source"] == "table"
    assert "describes DE, but location is FR" in run(*series, "FR", expect=2).stderr
    assert "--at: write" in run(*series, "--at", "noon", expect=2).stderr


def test_a_column_and_a_zone_are_named_by_option_or_by_variable():
    Path("grid.csv").write_text("time,area,ours,theirs\n2025-03-01 10:00,DK1,1,2\n2025-03-01 10:00,DK2,3,4\n")
    series = ("grid", "lookup", "DK", "--series", "grid.csv", "--at", "2025-03-01T10:30Z", "--zone", "DK2")
    assert "'ours', 'theirs'. Name one" in " ".join(run(*series, expect=2).stderr.split())
    assert run_json(*series, env={"FEDGAUGE_GRID_COLUMN": "ours"})["g_per_kwh"] == 3
    shown = run(*series, "--column", "theirs")
    assert "DK: 4 g/kWh" in shown.stdout
    assert ("read as UTC" in shown.stderr, "read as an intensity" in shown.stderr) == (True, True)


def test_doctor_says_what_would_be_used_and_how_to_improve_it():
    env = {"FEDGAUGE_METER": "cpu_time", "FEDGAUGE_CPU": "AMD EPYC 9654", "TZ": "Europe/London"}
    found = run_json("doctor", env=env)
    assert found["meter"]["devices"][0]["method"] == "cpu_time"
    assert found["hardware"]["processors"][0]["source"] == "estimated"
    assert (found["grid"]["region"], found["grid"]["source"], found["destination"]["answers"]) == (
        "GB",
        "inferred",
        True,
    )
    text = run("doctor", env=env).stdout
    for step in ("fedgauge hardware fetch", "FEDGAUGE_LOCATION=", "FEDGAUGE_GRID_SERVICE=gb"):
        assert step in text


def test_doctor_has_nothing_to_add_to_a_site_that_declares_everything():
    env = {"FEDGAUGE_WATTS": "50", "FEDGAUGE_G_PER_KWH": "20", "FEDGAUGE_CPU": "Intel Core i7-1250U"}
    found = run_json("doctor", env=env)
    assert [found[topic]["improve"] for topic in ("meter", "grid", "destination")] == [[], [], []]
    assert found["hardware"]["processors"][0]["source"] == "table"


def destination(**env):
    found = run_json("doctor", env={f"FEDGAUGE_{name.upper()}": value for name, value in env.items()})["destination"]
    return found["answers"], " ".join(found["improve"])


def test_doctor_tries_the_service_with_the_token(tmp_path):
    token = "a token for the mnist run"
    env = {"FEDGAUGE_WRITE_TOKENS": json.dumps({"mnist": token})}
    with service("up", "--port", free_port(), log=tmp_path / "log", env=env) as process:
        assert destination(url=process.url, token=token) == (True, "")
        assert "Check FEDGAUGE_TOKEN" in destination(url=process.url, token="wrong")[1]
    assert "fedgauge up" in destination(url=process.url)[1]


def test_doctor_finds_a_folder_that_cannot_be_made_and_a_broker_that_is_down():
    Path("file").touch()
    assert "FEDGAUGE_DATA_DIR" in destination(data_dir="file/data")[1]
    assert "Cannot reach Kafka" in destination(url=f"kafka://127.0.0.1:{free_port()}")[1]


def test_doctor_finds_whether_kafka_has_the_topic(cluster_env):
    from fedgauge.infra.kafka.topics import create_topics

    env = cluster_env()
    assert "has no topic" in run("doctor", env=env).stdout
    create_topics(Settings(url=env["FEDGAUGE_URL"], topic_prefix=env["FEDGAUGE_TOPIC_PREFIX"]))
    assert eventually(lambda: run_json("doctor", env=env)["destination"]["answers"])
