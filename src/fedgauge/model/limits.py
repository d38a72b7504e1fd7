"""The limits of a value, for `Annotated`, in a form that pydantic obeys and that can be made without importing it."""

from collections.abc import Iterator


class Limits:
    """The constraints that pydantic's `Field` takes, such as `ge`, `max_length`, `pattern` and `strict`.

    It follows the protocol `annotated_types.GroupedMetadata`, so pydantic unpacks it when it builds a validator.
    """

    __is_annotated_types_grouped_metadata__ = True

    def __init__(self, **constraints: float | str) -> None:
        self.constraints = constraints

    def __iter__(self) -> Iterator[object]:
        from pydantic import Field

        yield from Field(**self.constraints).metadata  # type: ignore[call-overload]

    def __repr__(self) -> str:
        return f"Limits({', '.join(f'{name}={limit!r}' for name, limit in self.constraints.items())})"
