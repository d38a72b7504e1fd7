"""A service's latest answer: fetched by a background thread, and shared with other processes through a file."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from fedgauge.collectors.notices import warn_once
from fedgauge.files import atomic_write, private_folder
from fedgauge.text import digest

_CACHE_VERSION = 1
_RETRY_SECONDS = 300
_TOO_SLOW = "The grid or location service did not answer in time."


class Feed:
    """A service's cached answer, which is fetched again in the background every `every_seconds`.

    `answer` is the last good one, as JSON, or None. `trouble` is why the last attempt failed, if it did.
    """

    def __init__(
        self, path: Path, fetch: Callable[[], Any], every_seconds: float, clock: Callable[[], float] = time.time
    ) -> None:
        self._path, self._fetch, self._every_seconds, self._clock = path, fetch, every_seconds, clock
        self.answer: Any = None
        self.trouble: str | None = None
        self._asked_at = 0.0
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()
        self._load()

    def refresh(self) -> None:
        """Start a request if one is due, and return at once."""
        if self._due() and not (self._thread and self._thread.is_alive()):
            self._lock = threading.Lock()  # a fork may have copied the last one while it was held
            thread = threading.Thread(target=self._update, name="fedgauge-feed", daemon=True)
            with suppress(RuntimeError):  # out of threads, or the interpreter is ending
                thread.start()
                self._thread = thread

    def wait(self, seconds: float) -> None:
        """Wait, at most `seconds`, for a request that is under way.

        A request that outlasts a real wait counts as failed, so that no later call or process waits for it.
        """
        if self._thread and self.trouble != _TOO_SLOW:
            self._thread.join(min(seconds, _RETRY_SECONDS))
            if self._thread.is_alive() and seconds >= 1:
                with self._lock:
                    if self._due():
                        self._record(self.answer, _TOO_SLOW)

    def _due(self) -> bool:
        return not 0 <= self._clock() - self._asked_at < (_RETRY_SECONDS if self.trouble else self._every_seconds)

    def _load(self) -> None:
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(self._path.read_bytes())
            if stored["v"] == _CACHE_VERSION:
                self._asked_at, self.answer, self.trouble = (
                    float(stored["asked_at"]),
                    stored["answer"],
                    stored["trouble"],
                )

    def _update(self) -> None:
        self._load()
        if not self._due():
            return
        try:
            answer, trouble = self._fetch(), None
        except Exception as error:
            answer, trouble = self.answer, str(error)
            warn_once(str(self._path), f"{error} It is asked again in {_RETRY_SECONDS // 60} minutes.")
        with self._lock:
            self._record(answer, trouble)

    def _record(self, answer: Any, trouble: str | None) -> None:
        self.answer, self.trouble, self._asked_at = answer, trouble, self._clock()
        stored = {"v": _CACHE_VERSION, "asked_at": self._asked_at, "answer": self.answer, "trouble": self.trouble}
        with suppress(OSError):
            private_folder(self._path.parent)
            with atomic_write(self._path) as file:
                file.write(json.dumps(stored).encode())


# A forked child keeps its parent's feeds. Their threads read as ended there, so it starts its own.
_FEEDS: dict[Path, Feed] = {}


def shared_feed(data_dir: Path, question: object, fetch: Callable[[], Any], every_seconds: float) -> Feed:
    """The feed of a `question`, which all collectors that ask it share."""
    path = data_dir / "feeds" / f"{digest(repr(question))}.json"
    return _FEEDS.get(path) or _FEEDS.setdefault(path, Feed(path, fetch, every_seconds))
