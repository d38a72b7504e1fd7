import pytest

from fedgauge import Collector
from fedgauge.collectors.delivery.spool import Spool
from support.environment import free_port, http, run, run_json, service
from support.mock_server import answering


@pytest.mark.parametrize(("status", "body"), [(200, b"<html>Log in</html>"), (200, b"{}"), (401, b"{}"), (503, b"")])
def test_a_batch_stays_spooled_without_a_receipt(data_dir, status, body):
    with answering(status, body) as (url, requests), Collector("mnist", url=url) as client:
        client.sent(1, 5)
        assert not client.flush(30)
    assert requests
    assert [spool.waiting() for spool in Spool.all_remote(data_dir, "mnist")] == [1]


def test_a_redirect_is_not_followed():
    with (
        answering(200) as (elsewhere, followed),
        answering(302, headers=[("Location", elsewhere)]) as (url, requests),
        Collector("mnist", url=url) as client,
    ):
        client.sent(1, 5)
        assert not client.flush(30)
    assert (bool(requests), followed) == (True, [])


def test_events_arrive_when_the_destination_comes_back(tmp_path):
    port = free_port()
    with Collector("mnist", url=f"http://127.0.0.1:{port}", data_dir=tmp_path / "site") as client:
        client.sent(1, 5)
        client.sent(0, 5)  # an invalid batch must not block those behind it
        assert not client.flush(30)
        with service("up", "--port", port, log=tmp_path / "log") as up:
            client.sent(2, 6)
            assert client.flush(60)
            assert http(f"{up.url}/v1/federations/mnist/report")[1]["bytes"]["uplink"] == 11


def test_events_for_a_server_are_not_taken_by_the_data_folder_and_send_delivers_them(tmp_path):
    with Collector("mnist", url=f"http://127.0.0.1:{free_port()}") as client:
        client.sent(1, 5)
    assert run_json("list") == []

    with service("up", "--port", 0, env={"FEDGAUGE_DATA_DIR": str(tmp_path / "server")}, log=tmp_path / "log") as up:
        assert run_json("send", "mnist", env={"FEDGAUGE_URL": up.url}) == {"batches": 1}
        assert run_json("report", "mnist", env={"FEDGAUGE_URL": up.url})["bytes"]["uplink"] == 5
    assert "no spool" in run("send", "mnsit", expect=2).stderr
