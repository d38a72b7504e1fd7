import ipaddress
import json
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from fedgauge.errors import UnavailableError
from fedgauge.infra.stack.local import LocalStack
from fedgauge.infra.stack.servers import INFLUXDB
from fedgauge.settings import load_settings
from support.environment import eventually, free_port, http, program, run, run_json
from support.prometheus import HOW


def rules_of(prometheus):
    status, reply = http(f"{prometheus}/api/v1/rules")
    return status == 200 and reply["data"]["groups"]


def test_the_stack_listens_on_loopback_keeps_its_data_and_cleans_up(cluster_installed, data_dir):
    program("prometheus", HOW)
    up = ("stack", "up", "--service-port", free_port())
    try:
        servers = run_json(*up)
        assert run_json(*up) == run_json("stack", "status") == servers
        assert f"FEDGAUGE_URL={servers['kafka']['url']}" in run("stack", "status").stdout
        processes = [psutil.Process(server["pid"]) for server in servers.values() if server["running"]]
        assert "sustainability_low" in json.dumps(eventually(lambda: rules_of(servers["prometheus"]["url"])))
        listening = [c.laddr.ip for process in processes for c in process.net_connections() if c.status == "LISTEN"]
        assert {ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in listening} == {True}
        assert http(f"{servers['influxdb']['url']}/write?db=fedgauge", b"kept value=1")[0] == 204

        assert not any(server["running"] for server in run_json("stack", "down").values())
        assert not [process for process in processes if process.is_running() and process.status() != "zombie"]
        again = run_json(*up)
        assert "kept" in json.dumps(http(f"{again['influxdb']['url']}/query?db=fedgauge&q=SHOW+MEASUREMENTS")[1])
    finally:
        run("stack", "down", "--purge")
    assert not (data_dir / "stack").exists()


@pytest.mark.full
def test_a_server_is_awaited_before_its_command_line_shows(data_dir):
    """A new process has no command line for a moment, which this launcher stretches."""
    program("influxd", "apt-get install influxdb")

    def through_a_launcher(launch):
        command = INFLUXDB.command(launch)
        return [sys.executable, "-c", f"import os, time; time.sleep(0.5); os.execv({command[0]!r}, {command!r})"]

    stack = LocalStack(data_dir)
    try:
        stack.up(load_settings(), print, [replace(INFLUXDB, command=through_a_launcher, default_port=free_port())])
        assert http(f"{run_json('stack', 'status')['influxdb']['url']}/ping")[0] == 204
    finally:
        stack.down(purge=True)


def test_a_server_that_fails_is_reported_with_its_status_and_stops_the_others(data_dir):
    def fake(name, code):
        return replace(INFLUXDB, name=name, check=lambda: None, command=lambda _: [sys.executable, "-c", code])

    servers = [fake("broken", "print('no disk'); exit(3)"), fake("slow", "import time; time.sleep(600)")]
    before = set(psutil.Process().children())
    with pytest.raises(UnavailableError, match=r"(?s)broken did not start: it ended with status 3.*no disk"):
        LocalStack(data_dir).up(load_settings(), print, servers)
    assert set(psutil.Process().children()) <= before


def test_a_process_that_took_over_a_servers_id_is_left_alone(data_dir):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        (data_dir / "stack" / "kafka").mkdir(parents=True)
        (data_dir / "stack" / "kafka" / "server.json").write_text(json.dumps({"pid": stranger.pid, "port": 1}))
        assert not run_json("stack", "down")["kafka"]["running"]
        assert stranger.poll() is None
        stranger.communicate(b"\n")


def test_a_missing_program_is_named_with_its_package(tmp_path):
    assert "apt-get install default-jre-headless" in run("stack", "up", env={"PATH": str(tmp_path)}, expect=2).stderr
