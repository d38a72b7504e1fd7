import ipaddress
import json
import subprocess
import sys

import psutil

from support.environment import eventually, free_port, http, program, run, run_json
from support.prometheus import HOW


def rules_of(prometheus):
    status, reply = http(f"{prometheus}/api/v1/rules")
    return status == 200 and reply["data"]["groups"]


def test_the_stack_listens_on_loopback_keeps_its_data_and_cleans_up(stack, data_dir):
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


def test_a_process_that_took_over_a_servers_id_is_left_alone(data_dir):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as stranger:
        (data_dir / "stack" / "kafka").mkdir(parents=True)
        (data_dir / "stack" / "kafka" / "server.json").write_text(json.dumps({"pid": stranger.pid, "port": 1}))
        assert not run_json("stack", "down")["kafka"]["running"]
        assert stranger.poll() is None
        stranger.communicate(b"\n")


def test_a_missing_program_is_named_with_its_package(tmp_path):
    assert "apt-get install default-jre-headless" in run("stack", "up", env={"PATH": str(tmp_path)}, expect=2).stderr
