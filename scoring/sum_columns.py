"""The sums of many rounds, in a form that the code for one round's sums can read."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedgauge.scoring.columns import Column, Floats, Indices, agreed


class SumColumn(NamedTuple):
    """One sum in each of several rounds. `values` is 0 where the key is absent."""

    values: Floats
    present: NDArray[np.bool_]


class SumsAt(Mapping[str, Any]):
    """Sums whose values are columns. It splits the rows by the presence of a key only where that can matter."""

    def __init__(self, keys: Mapping[str, object], column: Callable[[str], SumColumn], rows: Indices) -> None:
        self._keys, self._column, self._rows = keys, column, rows

    def __getitem__(self, key: str) -> Column:
        return Column(self._column(key).values[self._rows])

    def __contains__(self, key: object) -> bool:
        return key in self._keys and agreed(self._column(str(key)).present[self._rows])

    def get(self, key: str, default: Any = None) -> Any:
        """A column of one sum. With a default of 0, the rows need not be split by its presence."""
        return self[key] if (key in self._keys if default == 0 else key in self) else default

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
