import pytest

from fedgauge.errors import SettingsError
from fedgauge.infra.stack.servers import STORES
from support.environment import module, unavailable


@pytest.fixture
def cluster_installed():
    module("quixstreams", "pip install '.[cluster]'")
    try:
        for server in STORES:
            server.check()
    except SettingsError as error:
        unavailable(f"This test needs Kafka and InfluxDB. {error}")
