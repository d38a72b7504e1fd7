"""What Grafana does with our dashboards and rules, done without its server against a real InfluxDB."""

import json
import os
import re
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

from support.deployment import settings_from
from support.environment import ROOT, http, program, run_json, unavailable

_LIBRARIES = ROOT / ".tools/js/node_modules"
_HOW = "install npm, and run scripts/get-js"


@contextmanager
def database(env):
    """A connection to the deployment's InfluxDB database, which is made if it is missing."""
    from fedgauge.infra.influx.client import Influx

    with closing(Influx(settings_from(env))) as influx:
        influx.create_database()
        yield influx


def exported(env=None):
    """The content of each file that `grafana export` writes, by its path in the folder."""
    with TemporaryDirectory() as folder:
        files = map(Path, run_json("grafana", "export", folder, env=env))
        return {str(file.relative_to(folder)): json.loads(file.read_text()) for file in files}


def boards_in(files):
    return [content for name, content in files.items() if name.endswith(".json")]


def source_in(files):
    (source,) = files["datasources/fedgauge.yaml"]["datasources"]
    return source


def rules_in(files):
    return {rule["title"]: rule for rule in files["alerting/fedgauge.yaml"]["groups"][0]["rules"]}


def with_environment(content, env):
    """A provisioning file's values as Grafana reads them: between any `$$`, it fills in ${NAME}, and then $NAME."""
    if isinstance(content, dict):
        return {key: with_environment(value, env) for key, value in content.items()}
    if isinstance(content, list):
        return [with_environment(value, env) for value in content]
    if not isinstance(content, str):
        return content
    parts = content.split("$$")
    for variable in (r"\$\{(\w+)\}", r"\$(\w+)"):
        parts = [re.sub(variable, lambda found: env.get(found[1], ""), part) for part in parts]
    return "$".join(parts)


def draw(files, *names, headers=(), **variables):
    """What some dashboards, or all, show on their default time range: by dashboard, kind of panel and title."""
    node = program("node", _HOW)
    if not (_LIBRARIES / "@grafana/data").is_dir():
        unavailable(f"To enable this test, {_HOW}")
    boards = [board for board in boards_in(files) if not names or board["uid"].removeprefix("fedgauge-") in names]
    job = {"boards": boards, "source": source_in(files), "headers": dict(headers), "variables": variables}
    command = [node, Path(__file__).with_name("grafana_panels.cjs")]
    env = {"NODE_PATH": str(_LIBRARIES), "LC_ALL": "en_US.UTF-8"}
    result = subprocess.run(command, input=json.dumps(job), env=os.environ | env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def signals(env, rule, at=None):
    """The value that a rule compares at a Unix time, or now: for each federation, or under None for the service."""
    fetch, reduce, threshold = (step["model"] for step in rule["data"])
    assert (reduce["expression"], reduce["reducer"]) == (fetch["refId"], "last")
    assert (threshold["expression"], rule["condition"]) == (reduce["refId"], threshold["refId"])
    end = int(1000 * (at or time.time()))
    start = end - 1000 * rule["data"][0]["relativeTimeRange"]["from"]
    query = fetch["query"].replace("$timeFilter", f"time >= {start}ms and time <= {end}ms")
    status, reply = http(
        f"{env['FEDGAUGE_INFLUX_URL']}/query?{urlencode({'db': env['FEDGAUGE_INFLUX_DATABASE'], 'q': query})}"
    )
    assert (status, reply["results"][0].get("error")) == (200, None), reply
    series = reply["results"][0].get("series", [])
    return {one.get("tags", {}).get("federation"): float(one["values"][-1][1]) for one in series}


def firing(env, rule):
    """The federations whose value meets a rule's threshold."""
    evaluator = rule["data"][2]["model"]["conditions"][0]["evaluator"]
    meets = {"lt": float.__lt__, "gt": float.__gt__}[evaluator["type"]]
    return {name for name, value in signals(env, rule).items() if meets(value, evaluator["params"][0])}
