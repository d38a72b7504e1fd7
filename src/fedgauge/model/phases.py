"""The table of phases: the activities that use energy. Every total is the sum of these."""

from typing import Literal, NamedTuple, get_args

# Work on a processor, which a meter measures.
Phase = Literal["training", "aggregation", "evaluation"]
# Traffic, whose energy follows from its bytes.
Direction = Literal["uplink", "downlink"]

COMPUTE_PHASES: tuple[Phase, ...] = get_args(Phase)
DIRECTIONS: tuple[Direction, ...] = get_args(Direction)
PHASES: tuple[str, ...] = (*COMPUTE_PHASES, *DIRECTIONS)


class PhaseKeys(NamedTuple):
    """The keys of one phase in a set of sums."""

    kwh: str
    g: str
    bytes: str


PHASE_KEYS = {phase: PhaseKeys(f"{phase}_kwh", f"{phase}_g", f"{phase}_bytes") for phase in PHASES}
