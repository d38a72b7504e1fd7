"""The `backup` and `restore` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedgauge.cli.console import AsJson, show
from fedgauge.settings import load_settings

if TYPE_CHECKING:
    from fedgauge.infra.backups.backup import Manifest


def backup(folder: Annotated[Path, typer.Argument(help="A new folder.")], as_json: AsJson = False) -> None:
    """Copy all that has been acknowledged so far into a new folder. The services may go on running."""
    from fedgauge.infra.backups.backup import back_up

    _show(back_up(load_settings(), folder), f"Wrote {folder}.", as_json)


def restore(folder: Annotated[Path, typer.Argument(help="What `backup` wrote.")], as_json: AsJson = False) -> None:
    """Put a backup into an empty deployment, before its services start. It replaces nothing."""
    from fedgauge.infra.backups.backup import restore as restore_from

    _show(restore_from(load_settings(), folder), f"Restored {folder}. The services can now start.", as_json)


def _show(manifest: "Manifest", done: str, as_json: bool) -> None:
    document = {"mode": manifest.mode, "started_at": manifest.started_at.isoformat(), "files": list(manifest.files)}
    summary = f"{done} It holds what was acknowledged before {manifest.started_at:%Y-%m-%d %H:%M:%S} UTC."
    show(document, lambda _: summary, as_json)
