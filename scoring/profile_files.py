"""Loading a profile by name or path, with whatever it extends."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedgauge.errors import FormatError, InputError, suggestion
from fedgauge.scoring.federatedtrust import profile_document
from fedgauge.scoring.profile import PROFILE_VERSION, Metric, Notion, Pillar, Profile
from fedgauge.text import brief, describe, read_json, read_toml

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("profiles").glob("*.toml"))}

_LEVELS = ("pillars", "notions", "metrics")
_KEYS = {
    *Profile.model_fields,
    *Pillar.model_fields,
    *Notion.model_fields,
    *Metric.model_fields,
    "extends",
    "remove",
}


def load_profile(reference: str) -> Profile:
    """Load a profile by its built-in name or its file's path. Raises InputError, naming the mistake."""
    path = _locate(reference, Path())
    document = _resolved(path, ())
    try:
        profile = Profile.model_validate(document)
    except ValidationError as error:
        problems = error.errors()
        for problem in problems:
            if problem["type"] == "extra_forbidden":
                problem["msg"] = f"not a key of a profile.{suggestion(str(problem['loc'][-1]), _KEYS)}"
        raise InputError(f"{path}: {describe(problems)}") from None
    if profile.name in BUILT_IN and path != BUILT_IN[profile.name]:
        raise InputError(f'{path}: {profile.name!r} is a built-in profile. Give yours its own `name = "..."`.')
    return profile


def _locate(reference: str, folder: Path) -> Path:
    # A name may be too long for a file, or start with the home folder of no one.
    with suppress(OSError, RuntimeError, ValueError):
        if (path := BUILT_IN.get(reference) or folder / Path(reference).expanduser()).is_file():
            return path
    raise InputError(
        f"The profile {reference!r} is neither a file nor one of {', '.join(BUILT_IN)}."
        + suggestion(reference, BUILT_IN)
    )


def _resolved(path: Path, chain: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in chain:
        raise InputError(f"{path}: `extends` goes round in a circle.")
    if path.suffix.lower() == ".json":
        # FederatedTrust's own file repeats a key, and its prototype takes the last.
        document = profile_document(read_json(path, last_wins=True), path)
    else:
        document = read_toml(path)
    if document.get("format", PROFILE_VERSION) != PROFILE_VERSION:
        raise FormatError(str(path), brief(document["format"]), PROFILE_VERSION)
    document.setdefault("name", re.sub(r"[^A-Za-z0-9._-]+", "-", path.stem).strip("._-")[:56] or "custom")
    removals = document.pop("remove", [])
    if "extends" in document:
        base = _resolved(_locate(str(document.pop("extends")), path.parent), (*chain, path.resolve()))
        _check_names(base, document, path)
        document = _merged(base, document)
    for removal in removals if isinstance(removals, list) else [removals]:
        _remove(document, str(removal), path)
    return document


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_tables else value
    return merged


def _check_names(base: dict[str, Any], changes: dict[str, Any], path: Path, depth: int = 0) -> None:
    """Refuse a misspelt override, which would otherwise be reported as a new entry that lacks most of its keys."""
    level = _LEVELS[depth]
    children, known = changes.get(level), base.get(level, {})
    for name, child in children.items() if isinstance(children, dict) else ():
        if not isinstance(child, dict):
            continue
        if name in known and depth < len(_LEVELS) - 1:
            _check_names(known[name], child, path, depth + 1)
        elif name not in known and (*_LEVELS, "inputs")[depth + 1] not in child:
            raise InputError(
                f"{path}: {name!r} is not among the {level} {', '.join(known)}, and is not defined in full."
                + suggestion(name, known)
            )


def _remove(document: dict[str, Any], dotted: str, path: Path) -> None:
    names = dotted.split(".")
    if len(names) > len(_LEVELS):
        raise InputError(f"{path}: remove {dotted!r}: write pillar, pillar.notion or pillar.notion.metric.")
    node: Any = document
    for level, name in zip(_LEVELS, names, strict=False):
        children = node.get(level) if isinstance(node, dict) else None
        if not isinstance(children, dict) or name not in children:
            hint = suggestion(name, children if isinstance(children, dict) else ())
            raise InputError(f"{path}: remove {dotted!r}: there is no {level[:-1]} {name!r}.{hint}")
        node = children[name]
    del children[name]  # type: ignore[union-attr]
