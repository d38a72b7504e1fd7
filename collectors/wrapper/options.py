"""What the user says about a metered command."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class RunOptions:
    """How a command's rounds are found, as in `RoundCounter`; whether its success ends the run; and the run's tags."""

    pattern: re.Pattern[str] | None = None
    first_round: int | None = None
    line_ends_round: bool = False
    ends_run: bool = True
    tags: Mapping[str, str] = field(default_factory=dict)
