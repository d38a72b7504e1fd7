"""Copies of pipes. An import reads each file more than once, and a pipe can be read only once."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fedgauge.errors import InputError


@contextmanager
def rereadable(paths: Sequence[Path]) -> Iterator[tuple[list[Path], Callable[[str], str]]]:
    """The paths with a private copy for each pipe, and a function that gives a message the pipes' names back.

    An InputError from the block gets them back too.
    """
    copies: dict[Path, Path] = {}

    def renamed(message: str) -> str:
        for pipe, copy in copies.items():
            message = message.replace(str(copy), str(pipe)).replace(str(copy.parent), str(pipe))
        return message

    with ExitStack() as folders:
        for pipe in filter(Path.is_fifo, dict.fromkeys(paths)):
            copies[pipe] = Path(folders.enter_context(TemporaryDirectory()), pipe.name)
            with pipe.open("rb") as source, copies[pipe].open("wb") as target:
                shutil.copyfileobj(source, target)
        try:
            yield [copies.get(path, path) for path in paths], renamed
        except InputError as error:
            raise InputError(renamed(str(error))) from None
