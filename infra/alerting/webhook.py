"""Delivering alert notices, in order, to a webhook that Slack or anything like it understands."""

import html
import json
import logging
from typing import Any

from fedgauge.database import Database
from fedgauge.secret_text import SecretStr
from fedgauge.transports.web import Client, UnreachableError

_TIMEOUT_SECONDS = 10
_LONGEST_RETRY_SECONDS = 300
_GIVE_UP_SECONDS = 3 * 86_400
# The receiver will never take this body, and the notices behind it must not wait for it.
_PERMANENT_FAILURES = (400, 413, 422)

_log = logging.getLogger("fedgauge")


def message(alert: dict[str, Any]) -> dict[str, Any]:
    """The JSON body of an alert's notice: a line of text for chat services, and the alert's own fields."""
    line = f"[{alert['state'].upper()}] {alert['name']}: {alert['summary']}"
    # Slack reads these three characters as links and mentions, such as <!channel>.
    return {"text": html.escape(line, quote=False), "mrkdwn": False, **alert}


def deliver(notices: Database, url: SecretStr, now: float) -> None:
    """Send the notices that are due. A notice is removed only after a 2xx, so it may arrive twice but is not lost."""
    while True:
        with notices.transaction() as sql:
            row = sql.execute("SELECT id, made_at, due_at, attempts, alert FROM notices ORDER BY id LIMIT 1").fetchone()
            if row is None or row[2] > now:
                return
            number, made_at, _, attempts, alert = row
            # Put off before it is sent, which also keeps a second service on this folder from sending it.
            due_at = now + min(_LONGEST_RETRY_SECONDS, 2 ** min(attempts + 1, 16))
            sql.execute("UPDATE notices SET due_at = ?, attempts = attempts + 1 WHERE id = ?", (due_at, number))
        if (failure := _post(url, message(json.loads(alert)))) is not None:
            retry = failure not in _PERMANENT_FAILURES and now - made_at < _GIVE_UP_SECONDS
            _log.warning(
                "The alert webhook failed (%s). %s", failure, "Trying again." if retry else f"Dropped: {alert}"
            )
            if retry:
                return
        with notices.transaction() as sql:
            sql.execute("DELETE FROM notices WHERE id = ?", (number,))


def _post(url: SecretStr, body: dict[str, Any]) -> int | str | None:
    """Send one notice, and return what went wrong, if anything, without the address, which is a secret."""
    client, headers = Client(timeout_seconds=_TIMEOUT_SECONDS, max_bytes=0), {"Content-Type": "application/json"}
    try:
        status, _ = client.request(url.get_secret_value(), json.dumps(body).encode(), headers)
    except UnreachableError as error:
        return type(error.reason).__name__
    return None if 200 <= status < 300 else status
