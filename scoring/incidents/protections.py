"""Watching for a protection that is switched off or weakened. These are stated and not measured, so once is enough."""

from fedgauge.scoring.incidents.changes import FEDERATION, Change, Detector, Round
from fedgauge.scoring.incidents.measures import Measure

_SWITCHES = {"differential_privacy": Measure.DIFFERENTIAL_PRIVACY, "secure_aggregation": Measure.SECURE_AGGREGATION}
_SETTINGS = {"dp_epsilon": Measure.EPSILON, "dp_noise_multiplier": Measure.NOISE_MULTIPLIER}
# An epsilon that is the total so far rises in every round, but never by this much.
_WEAKER_RATIO = 3.0


class Protections(Detector):
    """Watches what the server and the sites say of differential privacy and secure aggregation."""

    def __init__(self) -> None:
        self._normal: dict[tuple[Measure, str], float] = {}  # a switch as 0 or 1; a setting at its weakest so far
        self._standing: dict[tuple[Measure, str], Change] = {}

    def add(self, round: Round) -> None:
        facts = round.row.facts
        for key, change in self._standing.items():
            self._standing[key] = change._replace(last_round=round.number - 1)
        for name, measure in _SWITCHES.items():
            if name not in facts:
                continue
            said = {
                one.key: one.remarks.protections[name]
                for one in round.readings
                if one.remarks and name in one.remarks.protections
            }
            for site, is_on in said.items():
                normal = self._normal.get((measure, site), self._normal.get((measure, FEDERATION)))
                self._note(measure, site, is_on, normal, round, is_weaker=bool(normal) and not is_on)
            # The round's fact is the lowest of all that were stated. It is the server's if no site accounts for it.
            if (is_on := bool(facts[name])) not in said.values():
                normal = self._normal.get((measure, FEDERATION))
                self._note(measure, FEDERATION, is_on, normal, round, is_weaker=bool(normal) and not is_on)
        for name, measure in _SETTINGS.items():
            if isinstance(value := facts.get(name), int | float):
                self._note_setting(measure, value, round)

    def close(self, change: Change, *, accept: bool) -> None:
        if self._standing.pop((change.measure, change.site), None):
            self._normal[change.measure, change.site] = change.after

    def _note_setting(self, measure: Measure, value: float, round: Round) -> None:
        normal = self._normal.get((measure, FEDERATION), value)
        # A higher epsilon is weaker, and so is less noise.
        higher, lower = (value, normal) if measure is Measure.EPSILON else (normal, value)
        if higher >= lower or (measure, FEDERATION) in self._standing:
            self._note(
                measure, FEDERATION, value, normal, round, is_weaker=normal > 0 and higher >= _WEAKER_RATIO * lower
            )

    def _note(
        self, measure: Measure, site: str, value: float, normal: float | None, round: Round, *, is_weaker: bool
    ) -> None:
        key = (measure, site)
        if is_weaker:
            change = self._standing.get(key) or round.change(measure, site, round.number - 1, normal or 0.0, value)
            self._standing[key] = change._replace(after=value)
            round.changes.append(self._standing[key])
        else:
            self._normal[key] = value
            if ended := self._standing.pop(key, None):
                round.changes.append(ended._replace(has_ended=True))
