"""The kinds of value that events carry, with their limits."""

from typing import Annotated

from pydantic import Field

LARGEST = 10**15
MAX_TEXT_CHARS = 2_000

Scalar = bool | int | float | str

Count = Annotated[int, Field(ge=0, le=LARGEST)]
Positive = Annotated[int, Field(ge=1, le=LARGEST)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Amount = Annotated[float, Field(ge=0, le=float(LARGEST), strict=True)]
Number = Annotated[float, Field(ge=-float(LARGEST), le=float(LARGEST), strict=True)]
Text = Annotated[str, Field(min_length=1, max_length=MAX_TEXT_CHARS)]
ShortText = Annotated[str, Field(min_length=1, max_length=32)]
