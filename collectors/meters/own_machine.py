"""A machine that a site describes as its own, although its work may run on a host that plays many sites."""

from pathlib import Path

from fedgauge.collectors.meters.time_share import TimeShare
from fedgauge.text import digest


class OwnMachine(str):
    """The value of the setting `machine` for such a site.

    `is_named`: the user chose the name, so other sites may be on it too. `is_powered`: the site gave its watts or its
    meter. `is_simulated`: its sites take turns on the host, so the length of a round says nothing of its waiting.
    """

    is_named = is_powered = is_simulated = False

    def time_share(self, data_dir: Path) -> TimeShare:
        """How its draw is shared: among the sites that name it, and never with the host's other sites."""
        return TimeShare(data_dir / "machines" / digest(self)) if self.is_named else _Unshared(data_dir)


class _Unshared(TimeShare):
    def set_working(self, working: bool) -> None:
        pass

    def lap(self) -> float:
        return 1.0


def powered_machine(machine: str | None) -> OwnMachine | None:
    """The setting `machine`, if it is a site's own and has a draw of its own."""
    return machine if isinstance(machine, OwnMachine) and machine.is_powered else None
