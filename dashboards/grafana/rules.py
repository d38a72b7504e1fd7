"""The alerts as Grafana rules, over the signals that the scoring service writes to InfluxDB."""

from collections.abc import Sequence
from typing import Any

from grafana_foundation_sdk.builders import alerting
from grafana_foundation_sdk.models.alerting import RelativeTimeRange

from fedgauge.dashboards.grafana.panels import DATASOURCE_UID, FOLDER_UID, Query, document, influxql
from fedgauge.scoring.alerts.rules import Rule

GROUP = "fedgauge"
INTERVAL_SECONDS = 10
_LOOK_BACK_SECONDS = 600
_EXPRESSIONS = "__expr__"


def rule_group(rules: Sequence[Rule]) -> dict[str, Any]:
    """The rules as one Grafana rule group, in the form of its HTTP API."""
    group = alerting.RuleGroup(GROUP).folder_uid(FOLDER_UID).interval(INTERVAL_SECONDS)
    return document(group.rules([_rule(rule) for rule in rules]))


def _rule(rule: Rule) -> alerting.Rule:
    fires, recovers = ("lt", "gt") if rule.beyond == "below" else ("gt", "lt")
    condition = {"evaluator": {"type": fires, "params": [rule.threshold]}}
    if rule.recovery != rule.threshold:
        condition["unloadEvaluator"] = {"type": recovers, "params": [rule.recovery]}
    signal = f'SELECT last("{rule.signal}") FROM "alert_signal" WHERE $timeFilter GROUP BY "federation"'
    steps = [
        ("A", DATASOURCE_UID, influxql(signal)),
        (
            "B",
            _EXPRESSIONS,
            Query(refId="B", type="reduce", expression="A", reducer="last", settings={"mode": "dropNN"}),
        ),
        ("C", _EXPRESSIONS, Query(refId="C", type="threshold", expression="B", conditions=[condition])),
    ]
    period = RelativeTimeRange(from_val=_LOOK_BACK_SECONDS, to=0)
    summary = "{{ $labels.federation }} " + rule.text.format(value='{{ printf "%.3g" $values.B.Value }}')
    return (
        alerting.Rule(rule.signal)
        .uid(f"fedgauge-{rule.signal}")
        .org_id(1)
        .folder_uid(FOLDER_UID)
        .rule_group(GROUP)
        .queries(
            [alerting.Query(ref).datasource_uid(uid).model(one).relative_time_range(period) for ref, uid, one in steps]
        )
        .condition("C")
        .for_val(f"{rule.for_seconds}s")
        # No data means that no federation is running.
        .no_data_state("OK")
        .exec_err_state("Error")
        .labels({"severity": rule.severity})
        .annotations({"summary": summary})
    )
