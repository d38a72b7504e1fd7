"""The alerts as Prometheus rules."""

from typing import Any

from fedgauge.alert_settings import AlertSettings
from fedgauge.scoring.alerts.rules import HEARTBEAT, HEARTBEAT_LOST, Rule, alert_rules

_AGE = "fedgauge_age_seconds"


def prometheus_rules(settings: AlertSettings) -> dict[str, Any]:
    """The content of a Prometheus rule file, with one alerting rule for each of ours."""
    rules = [_on_federations(rule) for rule in alert_rules(settings)]
    if HEARTBEAT.name not in settings.alerts_off:
        expression = f"max({_AGE}) > {HEARTBEAT.threshold} or -absent({_AGE})"
        rules.append(_rule(HEARTBEAT, expression, "", HEARTBEAT_LOST))
    return {"groups": [{"name": "fedgauge", "rules": rules}]}


def _on_federations(rule: Rule) -> dict[str, Any]:
    series = f'fedgauge_alert_signal{{alert="{rule.signal}"}}'
    alerts = f'alertname="{rule.name}", severity="{rule.severity}"'
    firing = f'ALERTS{{{alerts}, alertstate="firing"}}'
    # A failed scrape removes every series, and would resolve every alert. A run that ends loses only its signals.
    unscraped = f"last_over_time({series}[5m]) and on (federation) ALERTS{{{alerts}}}"
    signal = f"max by (federation) ({series} or ({unscraped} unless on (federation) fedgauge_batches_total))"
    beyond = "<" if rule.beyond == "below" else ">"
    expression = f"{signal} {beyond} {rule.threshold}"
    if rule.recovery != rule.threshold:
        # Prometheus has no recovery threshold, so a firing alert keeps itself going until it is reached.
        expression += f" or ({signal} {beyond} {rule.recovery} and on (federation) {firing})"
    # It does so too for as long as no service answers at all.
    expression += f" or (-max by (federation) ({firing}) unless on () ({_AGE} or fedgauge_batches_total))"
    # And while its signal is unknown, as when a service that has just started has yet to read the run.
    unknown = f'fedgauge_alert_signal_unknown{{alert="{rule.signal}"}}'
    expression += f" or (-max by (federation) ({firing}) and on (federation) {unknown})"
    return _rule(rule, expression, "{{ $labels.federation }} ", f"had {rule.name} firing when scoring stopped")


def _rule(rule: Rule, expression: str, subject: str, without_value: str) -> dict[str, Any]:
    """An alerting rule. No signal is negative, so its expression gives -1 for no value."""
    summary = f"{subject}{{{{ if ge $value 0.0 }}}}{rule.summary('$value')}{{{{ else }}}}{without_value}{{{{ end }}}}"
    return {
        "alert": rule.name,
        "expr": expression,
        "for": f"{rule.for_seconds}s",
        "labels": {"severity": rule.severity},
        "annotations": {"summary": summary},
    }
