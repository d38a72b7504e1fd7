"""The files that a follower watches, and copies of them that hold still while they are read."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from fedgauge.collectors.importers.federatedscope_files import CONFIG, EMISSIONS, FACTSHEET, RESULTS, SCORES, STATISTICS
from fedgauge.collectors.importers.growth import NotYetError
from fedgauge.collectors.importers.recognition import LOOKED_AT
from fedgauge.errors import InputError

# By file: its inode, its size, and when it was last written and changed.
State = dict[Path, tuple[int, int, int, int]]

# What a run writes last is copied first, so that a copy that shows the run's end has all that came before.
_OF_A_RUN = (SCORES, FACTSHEET, STATISTICS, *RESULTS, EMISSIONS, CONFIG)


class RewrittenError(Exception):
    """A file was moved or written again while it was copied."""


def state_of(paths: Sequence[Path]) -> State:
    """The files that these paths stand for now. Raises InputError for a pipe or a device.

    A file stands for the files of a FederatedScope run beside it too, and for CodeCarbon's backups of it.
    """
    state: State = {}
    for path in paths:
        if path.exists() and not (path.is_dir() or path.is_file()):
            raise InputError(
                f"{path} is a pipe or a device, and cannot be followed: a follower reads its files again as they "
                "change. Have it written to a file and follow that, or import it without --follow."
            )
        folder, names = path if path.is_dir() else path.parent, []
        with suppress(FileNotFoundError, NotADirectoryError):
            names = sorted(os.listdir(folder))  # noqa: PTH208, as a folder may have many files, and is listed often
        if folder == path:
            own = [name for name in names if name.lower().endswith(LOOKED_AT)]
        else:
            own = [path.name, *(name for name in names if is_backup(name, path))]
        for file in (folder / name for name in (*_OF_A_RUN, *own)):
            with suppress(FileNotFoundError, NotADirectoryError):
                if stat.S_ISREG((found := file.stat()).st_mode):
                    state[file] = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
    return state


def is_backup(name: str, of: Path) -> bool:
    """Whether CodeCarbon may give a file this name, when it moves it aside to start one with other columns."""
    return name.startswith(f"{of.name}.bak") and name.endswith(".bak")


@contextmanager
def copied(paths: Sequence[Path], state: State) -> Iterator[tuple[dict[Path, Path], Callable[[str], str]]]:
    """A private copy of each path and file that has a whole line, and a function that gives a message its paths back.

    An InputError from the block gets them back too. Raises RewrittenError or NotYetError.
    """
    with TemporaryDirectory(prefix="fedgauge-") as scratch:
        folders = dict.fromkeys(file.parent for file in state)
        mirrors = {folder: Path(scratch, f"{number}.copy") for number, folder in enumerate(folders)}
        for mirror in mirrors.values():
            mirror.mkdir()
        copies = {file: copy for file in state if _copy(file, copy := mirrors[file.parent] / file.name)}
        if state_of(paths).keys() != state.keys():
            raise RewrittenError
        for folder, mirror in mirrors.items():
            # Without it, the run would pass for one that measures no energy.
            if folder / EMISSIONS in state.keys() - copies and any(folder / name in state for name in RESULTS):
                raise NotYetError(f"the header of {folder / EMISSIONS}")
            with suppress(FileNotFoundError):
                found = folder.stat()
                os.utime(mirror, ns=(found.st_atime_ns, found.st_mtime_ns))

        def renamed(message: str) -> str:
            for folder, mirror in mirrors.items():
                message = message.replace(str(mirror / "_")[:-1], str(folder / "_")[:-1])
                message = message.replace(str(mirror), str(folder))
            return message

        try:
            yield mirrors | copies, renamed
        except InputError as error:
            error.args = (renamed(str(error)),)
            raise


def _copy(file: Path, copy: Path) -> bool:
    """Copy a file with its time, unless it is a table that has not got as far as its header's end."""
    try:
        found, content = file.stat(), file.read_bytes()
        # A read that a rewrite overtakes has the start of one version and the end of another.
        if not file.read_bytes().startswith(content):
            raise RewrittenError
    except FileNotFoundError:
        raise RewrittenError from None
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}.") from None
    is_table = file.name == EMISSIONS or file.name not in _OF_A_RUN
    if is_table and b"\n" not in content and b"\r" not in content and not content.endswith(b"}"):
        return False
    copy.write_bytes(content)
    os.utime(copy, ns=(found.st_atime_ns, found.st_mtime_ns))
    return True
