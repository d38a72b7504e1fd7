"""A real Prometheus on loopback."""

import json
import subprocess
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

from support.environment import free_port, http, program

HOW = "apt-get install prometheus"


@contextmanager
def scraping(url, folder, **config):
    """Yields a function that runs an instant query."""
    job = {"job_name": "fedgauge", "static_configs": [{"targets": [url.removeprefix("http://")]}]}
    intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    (folder / "prometheus.yml").write_text(json.dumps({"global": intervals, "scrape_configs": [job], **config}))
    address = f"127.0.0.1:{free_port()}"
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address={address}"]

    def query(promql):
        with suppress(OSError):
            status, reply = http(f"http://{address}/api/v1/query?{urlencode({'query': promql})}")
            return reply["data"]["result"] if status == 200 else None

    with subprocess.Popen([program("prometheus", HOW), *options], cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            yield query
        finally:
            server.terminate()
