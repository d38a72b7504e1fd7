"""What `rebuild` did for a federation, and how either pipeline says why it could not replay the log."""

from typing import Literal, NamedTuple


class Rebuilt(NamedTuple):
    """Where a federation's rows were made from, with None for nowhere. `obstacle` says why that was not the log."""

    federation: str
    source: Literal["log", "state"] | None
    obstacle: str | None = None


def log_is_short(federation: str, lacking: int = 0) -> str:
    """The obstacle that the log lacks some of a run's records. `lacking` is their number, if that is known."""
    detail = f": it lacks {lacking:,} of its batches" if lacking else ""
    return f"The log no longer reaches back far enough for {federation!r}{detail}."


def priced_otherwise(federation: str, difference: str) -> str:
    """The obstacle that no one pricing gives a run's stored figures. `difference` is that of a PriceCheck."""
    return (
        f"A part of {federation!r} was counted with {difference}, so a replay of the log would change its figures. "
        "With --reprice, all of it is counted by the present settings."
    )


def pricing_kept(federation: str, difference: str) -> str:
    """The notice that a run was replayed with its own pricing, and not with the present one."""
    return f"{federation!r} was counted with {difference}, and keeps that. --reprice would use the present settings."
