"""The kinds of value that events carry, with their limits.

A collector imports this and not `events`. It must not import pydantic, which would double a training process's start.
"""

import re
from typing import Annotated, Literal

from fedgauge.model.limits import Limits

WIRE_VERSION = 1

LARGEST = 10**15
MAX_ROUND = 50_000_000
MAX_NODES_PER_EVENT = 5_000
MAX_CLASSES = 10_000
MAX_PREDICTED_CLASSES = 1_000
MAX_GROUPS = 100
MAX_G_PER_KWH = 5_000
MAX_TEXT_CHARS = 2_000
MAX_CAVEAT_CHARS = 1_000
MAX_TAGS = 32
MAX_TAG_CHARS = 128

# Fewer rows than these are no evidence: of each kind in a group, and in each split of a membership attack.
MIN_GROUP_ROWS = 30
MIN_MEMBERSHIP_ROWS = 200

Scalar = bool | int | float | str

Count = Annotated[int, Limits(ge=0, le=LARGEST)]
Positive = Annotated[int, Limits(ge=1, le=LARGEST)]
Share = Annotated[float, Limits(ge=0, le=1, strict=True)]
Amount = Annotated[float, Limits(ge=0, le=float(LARGEST), strict=True)]
Number = Annotated[float, Limits(ge=-float(LARGEST), le=float(LARGEST), strict=True)]
Text = Annotated[str, Limits(min_length=1, max_length=MAX_TEXT_CHARS)]
ShortText = Annotated[str, Limits(min_length=1, max_length=32)]
Round = Annotated[int, Limits(ge=1, le=MAX_ROUND)]

Role = Literal["client", "server", "peer"]
ProcessorKind = Literal["cpu", "gpu"]
# The ways in which a client's update can be unusual.
UpdateFlag = Literal["broken", "idle", "copied", "scaled", "opposed"]
# The rules by which a server combines updates. All but the mean withstand some bad ones.
RobustRule = Literal["mean", "median", "trimmed_mean", "krum", "bulyan"]

# Line protocol cannot carry a backslash or a control character in a tag without altering it.
_NAME_PATTERN = r"^[^\\\x00-\x1f\x7f-\x9f]+$"
_NAME_CHARS = 128
NAME_RULE = f"1 to {_NAME_CHARS} characters, with no backslash, tab or line break"

Name = Annotated[str, Limits(min_length=1, max_length=_NAME_CHARS, pattern=_NAME_PATTERN)]
_NAME = re.compile(_NAME_PATTERN)


def is_name(value: object) -> bool:
    """Whether a value can name a federation, a node, a stream or a region."""
    if not (isinstance(value, str) and len(value) <= _NAME_CHARS and _NAME.fullmatch(value)):
        return False
    # Half of a surrogate pair cannot be written as UTF-8.
    return value.isascii() or not any("\ud800" <= char <= "\udfff" for char in value)
