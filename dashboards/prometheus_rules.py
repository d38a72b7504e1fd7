"""The alerts as Prometheus rules."""

from collections.abc import Sequence
from typing import Any

from fedgauge.scoring.alerts.rules import Rule


def prometheus_rules(rules: Sequence[Rule]) -> dict[str, Any]:
    """The content of a Prometheus rule file, with one alerting rule for each of ours."""
    return {"groups": [{"name": "fedgauge", "rules": [_rule(rule) for rule in rules]}]}


def _rule(rule: Rule) -> dict[str, Any]:
    series = f'fedgauge_alert_signal{{alert="{rule.signal}"}}'
    # A failed scrape removes every series, and would resolve every alert. A run that ends loses only its signals.
    unscraped = f"last_over_time({series}[5m]) unless on (federation) fedgauge_batches_total"
    signal = f"max by (federation) ({series} or ({unscraped}))"
    beyond = "<" if rule.beyond == "below" else ">"
    expression = f"{signal} {beyond} {rule.threshold}"
    if rule.recovery != rule.threshold:
        # Prometheus has no recovery threshold, so a firing alert keeps itself going until it is reached.
        firing = f'ALERTS{{alertname="{rule.name}", alertstate="firing"}}'
        expression += f" or ({signal} {beyond} {rule.recovery} and on (federation) {firing})"
    return {
        "alert": rule.name,
        "expr": expression,
        "for": f"{rule.for_seconds}s",
        "labels": {"severity": rule.severity},
        "annotations": {"summary": "{{ $labels.federation }} " + rule.text.format(value='{{ printf "%.3g" $value }}')},
    }
