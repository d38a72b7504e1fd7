"""Incidents through the real commands, routes and stores."""

import json
from pathlib import Path

from support.batches import lines
from support.environment import eventually, http, run, run_json, service
from support.troubled import Troubled, outline


def troubled(federation="mnist"):
    return (
        Troubled(federation=federation).rounds(20).rounds(10, a={"kwh": 5}).rounds(10).rounds(5, b={"g_per_kwh": 700})
    )


def test_both_pipelines_list_alert_on_revise_and_accept_incidents(deployment, federation):
    federated = troubled(federation)
    late = [batch for batch in federated.run.batches if batch["node"] == "c" and batch["seq"] > 38]
    deployment.feed([batch for batch in federated.run.batches if batch not in late])
    assert ("dropouts_rose", 39, None, ["c"]) in outline(deployment.get(federation, "incidents"))

    deployment.feed(late)
    expected = federated.incidents()
    assert outline(expected) == [("energy_rose", 21, 30, ["a"]), ("grid_dirtier", 41, None, ["b"])]
    assert deployment.get(federation, "incidents") == deployment.get(federation, "report")["incidents"] == expected
    assert run_json("incidents", federation, env=deployment.env) == expected

    def firing():
        alerts = (one for one in http(f"{deployment.url}/v1/alerts")[1] if one["federation"] == federation)
        return {(one["name"], one["incident"]) for one in alerts if one["state"] == "firing" and "incident" in one}

    assert firing() == {("grid_dirtier", "cost-41")}
    run("incidents", federation, "--accept", "cost-41", env=deployment.env)
    deployment.settle()
    assert deployment.get(federation, "incidents")[1] == expected[1] | {"last_round": 45, "accepted": True}
    assert firing() == set()


def test_with_no_service_an_export_and_an_import_keep_the_incidents_and_their_acceptance(tmp_path):
    Path("run.ndjson").write_bytes(lines(troubled().run.batches))
    run("import", "run.ndjson")
    shown = " ".join(run("incidents", "mnist").stdout.split())
    assert "cost-21 warning: energy_rose rounds 21 to 30, ended" in shown
    assert "grid intensity at b rose from 100 g/kWh to 700 g/kWh. That has emitted 3 kg" in shown
    assert "cost-41 warning: grid_dirtier standing since round 41" in " ".join(run("report", "mnist").stdout.split())

    assert "These stand: cost-41." in run("incidents", "mnist", "--accept", "cost-4", expect=2).stderr
    assert "ended already, in round 30" in run("incidents", "mnist", "--accept", "cost-21", expect=2).stderr
    before = run_json("report", "mnist")
    assert "after round 45" in run("incidents", "mnist", "--accept", "cost-41").stdout
    after = run_json("report", "mnist")
    assert [one["accepted"] for one in after["incidents"]] == [False, True]
    assert {key for key in after if after[key] != before[key]} == {"incidents", "telemetry"}

    run("export", "mnist", "-o", "again.ndjson")
    elsewhere = {"FEDGAUGE_DATA_DIR": str(tmp_path / "elsewhere")}
    run("import", "again.ndjson", env=elsewhere)
    assert run_json("incidents", "mnist", env=elsewhere) == after["incidents"]


def test_over_http_accepting_takes_the_federations_write_token(tmp_path):
    read, write, other = (f"a long token for {use}" for use in ("reading", "a/b", "another"))
    env = {"FEDGAUGE_READ_TOKEN": read, "FEDGAUGE_WRITE_TOKENS": json.dumps({"a/b": write, "c": other})}
    with service("up", "--port", 0, env=env, log=tmp_path / "log") as up:
        http(f"{up.url}/v1/batches", lines(troubled("a/b").run.batches), write)
        route = f"{up.url}/v1/federations/a%2Fb/incidents"
        eventually(lambda: len(http(route, token=read)[1]) == 2)

        accept = f"{route}/cost-41/accept"
        assert [http(accept, b"", token)[0] for token in (None, read, other)] == [401, 401, 403]
        assert http(accept, b"", write, {"Origin": "http://page.example"})[0] == 403
        assert http(accept, token=write)[0] == 405
        assert http(f"{up.url}/v1/federations/c/incidents/cost-41/accept", b"", other) == (
            404,
            {"detail": "There is no federation named 'c'."},
        )
        remote = {"FEDGAUGE_URL": up.url, "FEDGAUGE_TOKEN": read}
        assert "write token" in run("incidents", "a/b", "--accept", "cost-41", env=remote, expect=2).stderr
        assert not run_json("incidents", "a/b", env=remote)[1]["accepted"]

        receipt = run_json("incidents", "a/b", "--accept", "cost-41", env=remote | {"FEDGAUGE_TOKEN": write})
        assert receipt == {"federation": "a/b", "incident": "cost-41", "round": 45}
        eventually(lambda: http(route, token=read)[1][1]["accepted"])
