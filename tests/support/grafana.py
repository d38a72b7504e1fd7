"""What Grafana does with our queries and rules, done by hand against a real InfluxDB."""

import re
from urllib.parse import urlencode

from support.environment import http


def query(env, influxql, seconds=86_400, **variables):
    """The result's series, after Grafana's macros and variables are filled in."""
    for name, value in variables.items():
        influxql = influxql.replace(f"${{{name}:regex}}", re.sub(r"[\\^$*+?.()|\[\]{}/]", r"\\\g<0>", value))
    influxql = influxql.replace("$timeFilter", f"time >= now() - {seconds}s and time <= now()")
    influxql = influxql.replace("$__interval", "5200w")  # a single interval, whenever the test runs
    assert not re.search(r"\$[\w{]", influxql), influxql
    status, reply = http(
        f"{env['FEDGAUGE_INFLUX_URL']}/query?{urlencode({'db': env['FEDGAUGE_INFLUX_DATABASE'], 'q': influxql})}"
    )
    assert (status, reply["results"][0].get("error")) == (200, None), reply
    return reply["results"][0].get("series", [])


def firing(env, rule):
    """The federations for which a rule's query, reduced to its last value, meets its threshold."""
    fetch, reduce, threshold = (step["model"] for step in rule["data"])
    assert (reduce["expression"], reduce["reducer"]) == (fetch["refId"], "last")
    assert (threshold["expression"], rule["condition"]) == (reduce["refId"], threshold["refId"])
    evaluator = threshold["conditions"][0]["evaluator"]
    meets = {"lt": float.__lt__, "gt": float.__gt__}[evaluator["type"]]
    series = query(env, fetch["query"], rule["data"][0]["relativeTimeRange"]["from"])
    return {one["tags"]["federation"] for one in series if meets(float(one["values"][-1][1]), evaluator["params"][0])}
