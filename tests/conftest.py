import os
import shutil
import signal
import uuid

import pytest
from hypothesis import HealthCheck, settings

from fedgauge.collectors import notices
from fedgauge.collectors.delivery import senders
from fedgauge.collectors.meters.host import host_cpu
from fedgauge.settings import load_settings
from support.environment import ROOT
from support.local_stack import require_stores, stack_on_own_ports

pytest.register_assert_rewrite("support.pages", "support.rescoring", "support.thesis")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("FEDGAUGE_")]:
    del os.environ[name]
# Or a collector without a location would infer the developer's country.
os.environ["TZ"] = "UTC"
# Where scripts/get-servers puts what the machine lacks.
os.environ["PATH"] = os.pathsep.join([str(ROOT / ".tools" / "bin"), os.environ["PATH"]])
# A run in the background or under nohup ignores these, and so would each process that a test starts and signals.
# Unlike ignoring, a handler is not inherited.
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda number, frame: None)


@pytest.fixture(scope="session")
def detected_host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detection")
    host_cpu(folder)
    return folder / "hosts"


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch, detected_host):
    """Every test has a working folder and a data folder of its own, and skips the slow CPU detection."""
    folder = tmp_path / "data"
    shutil.copytree(detected_host, folder / "hosts")
    monkeypatch.setenv("FEDGAUGE_DATA_DIR", str(folder))
    monkeypatch.chdir(tmp_path)
    notices._last.clear()
    yield folder
    _retire_outboxes()


def _retire_outboxes():
    """A sender whose destination is down retries for good, and its warnings would take the place of a later test's."""
    for sender in senders._SENDERS.pop(os.getpid(), {}).values():
        for left in sender.undelivered():
            left.deliver = lambda send: True
            left.flush(5)  # until an attempt that is under way has ended
        for left in list(sender._outboxes.values()):
            left.users.clear()
            sender.release(left, sender)


@pytest.fixture
def federation(request):
    """A name that no other test has. It is the same in every run, since a name chooses its partition in Kafka."""
    return f"run-{uuid.uuid5(uuid.NAMESPACE_URL, request.node.nodeid).hex[:8]}"


@pytest.fixture(scope="session")
def cluster_installed():
    """For a test that starts servers of its own."""
    require_stores()


@pytest.fixture(scope="session")
def stack(cluster_installed, tmp_path_factory):
    """Real Kafka and InfluxDB on loopback, shared by the tests of one worker."""
    servers = stack_on_own_ports(tmp_path_factory.mktemp("servers"))
    servers.up(load_settings(), print)
    yield servers
    servers.down(purge=True)


@pytest.fixture(scope="session")
def cluster_env(stack):
    """Makes the variables for a deployment of its own on the shared servers."""

    def variables():
        servers, name = stack.status(), f"test_{uuid.uuid4().hex[:8]}"
        return {
            "FEDGAUGE_URL": servers["kafka"].url,
            "FEDGAUGE_INFLUX_URL": servers["influxdb"].url,
            "FEDGAUGE_TOPIC_PREFIX": name,
            "FEDGAUGE_INFLUX_DATABASE": name,
        }

    return variables


def pytest_terminal_summary(terminalreporter):
    if terminalreporter.config.getoption("markexpr") != "not full" and not shutil.which("grafana"):
        terminalreporter.write_line("No `grafana` on PATH, so no Grafana server has loaded the dashboards in this run.")
