"""The alerts as Grafana rules, over the signals that the scoring service writes to InfluxDB."""

from typing import Any, Literal

from grafana_foundation_sdk.builders import alerting
from grafana_foundation_sdk.models.alerting import RelativeTimeRange

from fedgauge.alert_settings import AlertSettings
from fedgauge.dashboards.grafana.panels import DATASOURCE_UID, FOLDER_UID, Query, document, influxql
from fedgauge.scoring.alerts.rules import HEARTBEAT, HEARTBEAT_LOST, HEARTBEAT_LOST_SECONDS, Rule, alert_rules

GROUP = "fedgauge"
INTERVAL_SECONDS = 10
_LOOK_BACK_SECONDS = 600
_EXPRESSIONS = "__expr__"


def rule_group(settings: AlertSettings, *, can_keep_state: bool = True) -> dict[str, Any]:
    """The rules as one Grafana rule group, in the form of its HTTP API.

    Without data the heartbeat fires, and the others keep their state. Before version 11, Grafana cannot do that.
    """
    no_data: Literal["KeepLast", "OK"] = "KeepLast" if can_keep_state else "OK"
    error: Literal["KeepLast", "Error"] = "KeepLast" if can_keep_state else "Error"
    rules = [_on_federations(rule).no_data_state(no_data).exec_err_state(error) for rule in alert_rules(settings)]
    if HEARTBEAT.name not in settings.alerts_off:
        age = 'SELECT last("age_seconds") FROM "pipeline" WHERE $timeFilter'
        heartbeat = _rule(HEARTBEAT, age, HEARTBEAT_LOST_SECONDS, "", HEARTBEAT_LOST)
        rules.append(heartbeat.no_data_state("Alerting").exec_err_state("Alerting"))
    return document(alerting.RuleGroup(GROUP).folder_uid(FOLDER_UID).interval(INTERVAL_SECONDS).rules([*rules]))


def _on_federations(rule: Rule) -> alerting.Rule:
    signal = f'SELECT last("{rule.signal}") FROM "alert_signal" WHERE $timeFilter GROUP BY "federation"'
    return _rule(rule, signal, _LOOK_BACK_SECONDS, "{{ $labels.federation }} ", f"{rule.name} has no current figure")


def _rule(rule: Rule, query: str, seconds: int, subject: str, without_value: str) -> alerting.Rule:
    fires, recovers = ("lt", "gt") if rule.beyond == "below" else ("gt", "lt")
    condition = {"evaluator": {"type": fires, "params": [rule.threshold]}}
    if rule.recovery != rule.threshold:
        condition["unloadEvaluator"] = {"type": recovers, "params": [rule.recovery]}
    steps = [
        ("A", DATASOURCE_UID, influxql(query)),
        (
            "B",
            _EXPRESSIONS,
            Query(refId="B", type="reduce", expression="A", reducer="last", settings={"mode": "dropNN"}),
        ),
        ("C", _EXPRESSIONS, Query(refId="C", type="threshold", expression="B", conditions=[condition])),
    ]
    period = RelativeTimeRange(from_val=seconds, to=0)
    # After an error B is missing, and without data it may be NaN, which alone is unequal to itself.
    has_value = "and $values.B (eq $values.B.Value $values.B.Value)"
    with_value = subject + rule.summary("$values.B.Value")
    summary = f"{{{{ if {has_value} }}}}{with_value}{{{{ else }}}}{without_value}{{{{ end }}}}"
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
        .labels({"severity": rule.severity})
        .annotations({"summary": summary})
    )
