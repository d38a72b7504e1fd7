"""Watching for sites whose updates keep being flagged as unusual."""

from typing import NamedTuple

from fedgauge.model.remarks import UPDATE_FLAGS
from fedgauge.scoring.incidents.changes import LASTING, Change, Detector, Round
from fedgauge.scoring.incidents.measures import Measure

# Flags persist when `LASTING` of this many checks in a row have one.
_CHECKS = 4


class _Flagged(NamedTuple):
    """A site that has had a flag lately."""

    checks: tuple[Change | None, ...] = ()  # the latest few; None was clean
    change: Change | None = None
    accepted: frozenset[str] = frozenset()


class Updates(Detector):
    """Watches the flags that the server gave to each site's updates."""

    def __init__(self) -> None:
        self._sites: dict[str, _Flagged] = {}

    def add(self, round: Round) -> None:
        for reading in round.readings:
            flags = reading.remarks.update_flags if reading.remarks else None
            if flags or (flags is not None and reading.key in self._sites):
                self._check(reading.key, flags, round)

    def close(self, change: Change, *, accept: bool) -> None:
        if change.measure is Measure.SITE_UPDATES and (site := self._sites.pop(change.site, None)) and accept:
            self._sites[change.site] = _Flagged(accepted=site.accepted | set(change.detail.split()))

    def _check(self, key: str, flags: list[str], round: Round) -> None:
        checks, change, accepted = self._sites.get(key, _Flagged())
        check = None
        if new := set(flags) - accepted:
            check = round.change(Measure.SITE_UPDATES, key, round.number - 1, 0, 0)._replace(detail=" ".join(new))
        checks = (*checks, check)[-_CHECKS:]
        flagged = [one for one in checks if one]
        if check and (change or len(flagged) >= LASTING):
            found = {flag for one in (*flagged, change or check) for flag in one.detail.split()}
            change = change or flagged[0]
            detail = " ".join(flag for flag in UPDATE_FLAGS if flag in found)
            change = change._replace(last_round=round.number, after=max(change.after + 1, LASTING), detail=detail)
            round.changes.append(change)
        elif change and not any(checks[-LASTING:]):
            round.changes.append(change._replace(has_ended=True))
            change, flagged = None, []
        if flagged or change or accepted:
            self._sites[key] = _Flagged(checks, change, accepted)
        else:
            del self._sites[key]
