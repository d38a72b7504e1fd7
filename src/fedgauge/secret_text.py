"""Text that never shows in a log, an error or a repr."""

from typing import Annotated, Any


class SecretStr:
    """A token or password. It behaves as pydantic's class of this name, which a collector would be slow to import."""

    def __init__(self, text: str) -> None:
        self._text = text

    def get_secret_value(self) -> str:
        """The text itself."""
        return self._text

    def __len__(self) -> int:
        return len(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SecretStr) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __str__(self) -> str:
        return "**********" if self._text else ""

    def __repr__(self) -> str:
        return f"SecretStr('{self}')"

    @classmethod
    def __get_pydantic_core_schema__(cls, source: type, handler: Any) -> Any:
        """Have pydantic accept what it does for its own class, and one of this class too."""
        import pydantic

        return handler.generate_schema(
            Annotated[
                pydantic.SecretStr,
                pydantic.BeforeValidator(lambda given: given.get_secret_value() if isinstance(given, cls) else given),
                pydantic.AfterValidator(lambda theirs: cls(theirs.get_secret_value())),
                pydantic.PlainSerializer(str),
            ]
        )
