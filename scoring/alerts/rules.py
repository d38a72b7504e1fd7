"""The alerts, defined once. The built-in evaluator, Prometheus and Grafana each get them from here.

A rule compares one signal with a threshold. signals.py computes the signals, so the three agree.
"""

from dataclasses import dataclass, replace
from typing import Literal

from fedgauge.alert_settings import AlertSettings
from fedgauge.errors import SettingsError, suggestion
from fedgauge.scoring.alerts.baselines import RECOVERY_SHARE
from fedgauge.scoring.incidents.measures import BUDGET_SPENT, KINDS, Severity

# A score must come back this far past its threshold before its alert resolves.
_SCORE_MARGIN = 0.02

# Each has a rule, whose signal is the number of such incidents that stand. The budget's signal is older than these.
INCIDENT_KINDS = tuple(kind for kind in KINDS if kind.severity != "info" and kind is not BUDGET_SPENT)
# The silence of clients that have no server to say that they have finished, which they may well have.
CLIENTS_SILENT = "clients_silent"
SILENCES = ("federation_silent", CLIENTS_SILENT)


@dataclass(frozen=True, slots=True)
class Rule:
    """An alert rule: a threshold on one signal, with hysteresis.

    It fires once its signal has been `beyond` `threshold` for `for_seconds`, and resolves at `recovery`. `text` is the
    summary for Prometheus and Grafana, which know no cause: it follows the federation's name, with `{value}` for the
    signal, which has `decimals` there. The signal has the rule's name, unless `other_signal` gives one.
    """

    name: str
    beyond: Literal["below", "above"]
    threshold: float
    recovery: float
    severity: Severity
    text: str
    for_seconds: int = 0
    other_signal: str | None = None
    decimals: int = 0

    @property
    def signal(self) -> str:
        """The name of its signal, which no other rule has."""
        return self.other_signal or self.name

    def summary(self, value: str) -> str:
        """`text` as a Go template, which prints the template's expression `value`."""
        return self.text.format(value=f'{{{{ printf "%.{self.decimals}f" {value} }}}}')

    def holds(self, value: float | None, *, firing: bool) -> bool:
        """Whether the value is beyond the threshold or, for an alert that is firing, has yet to recover."""
        limit = self.recovery if firing else self.threshold
        return value is not None and (value < limit if self.beyond == "below" else value > limit)

    @property
    def quiet_value(self) -> float:
        """A value that never fires and always resolves, for a store that cannot delete a signal."""
        return 2.0 if self.beyond == "below" else 0.0


# A service cannot report its own end, so only Prometheus and Grafana have this rule. It also fires without its signal.
HEARTBEAT = Rule("scoring_stopped", "above", 300, 300, "critical", "Scoring is {value} seconds behind", 60)
HEARTBEAT_LOST = "Scoring has stopped, or cannot be reached. The other alerts keep their last state"
# The service writes that signal to InfluxDB every 10 s. One that is older than this counts as none.
HEARTBEAT_LOST_SECONDS = 120


def alert_rules(settings: AlertSettings) -> list[Rule]:
    """The rules on federations that are switched on."""

    def low(name: str, threshold: float, what: str) -> Rule:
        text = f"has a window {what} score of {{value}}, below {threshold:g}"
        return Rule(name, "below", threshold, round(threshold + _SCORE_MARGIN, 9), "warning", text, decimals=3)

    def drop(name: str, threshold: float, what: str) -> Rule:
        text = f"has lost {{value}} of its {what} against its earlier rounds"
        return Rule(name, "above", threshold, round(RECOVERY_SHARE * threshold, 9), "warning", text, decimals=3)

    def budget(name: str, recovery: float, severity: Severity, verb: str) -> Rule:
        return Rule(name, "above", 1, recovery, severity, f"{verb} {{value}} times its carbon budget", decimals=2)

    silent = settings.alert_silent_seconds
    silence = Rule("federation_silent", "above", silent, silent, "critical", "has sent nothing for {value} seconds")
    rules = [
        low("sustainability_low", settings.alert_sustainability_below, "sustainability"),
        drop("sustainability_dropped", settings.alert_sustainability_drop, "sustainability score"),
        low("trust_low", settings.alert_trust_below, "trust"),
        budget("budget_spent", 1, "critical", "has emitted"),
        budget("budget_forecast", 0.95, "warning", "is forecast to emit"),
        silence,
        replace(silence, severity="warning", other_signal=CLIENTS_SILENT),
        Rule("site_silent", "above", 0.5, 0.5, "warning", "has {value} sites that have stopped reporting"),
        # A gap is usually filled within seconds.
        Rule("telemetry_lost", "above", 0.5, 0.5, "warning", "has {value} missing or rejected batches", 60),
        drop("coverage_dropped", settings.alert_coverage_drop, "coverage"),
        *(
            Rule(kind.name, "above", 0.5, 0.5, kind.severity, f"has {kind.text}. Standing incidents: {{value}}")
            for kind in INCIDENT_KINDS
        ),
    ]
    names = list(dict.fromkeys(rule.name for rule in (*rules, HEARTBEAT)))
    for name in settings.alerts_off:
        if name not in names:
            raise SettingsError(f"alerts_off: {name!r} is none of {', '.join(names)}.{suggestion(name, names)}")
    return [rule for rule in rules if rule.name not in settings.alerts_off]
