"""The settings as pydantic models, which judge every value that is not an ordinary one, and word every error."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, create_model, field_validator

from fedgauge.alert_settings import AlertSettings
from fedgauge.errors import SettingsError, suggestion
from fedgauge.model.values import NAME_RULE, is_name
from fedgauge.settings import Secret, Settings
from fedgauge.settings_base import BaseSettings, Check
from fedgauge.text import brief

_SECRET_NAME = re.compile("key|token|password|webhook")


class ReadToken(BaseModel):
    """A token that reads one federation, or with `site`, only that site's statement in it."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    token: Secret
    federation: str
    site: str | None = None

    @field_validator("federation", "site", mode="before")
    @classmethod
    def _a_name(cls, name: object) -> object:
        # Also for a site that is given as null: a script that failed to look one up must not widen its token.
        if not is_name(name):
            raise ValueError(f"write a name in quotes, of {NAME_RULE}")
        if name == "*":
            raise ValueError("`*` is no wildcard here. read_token reads everything, and without `site` a federation")
        return name


def _validator(check: Check) -> AfterValidator:
    return AfterValidator(lambda value, others: check(value, others.data))


def _model(settings: type[BaseSettings]) -> type[BaseModel]:
    fields: dict[str, Any] = {
        name: Annotated[one.annotation, *map(_validator, one.checks), Field(default_factory=one.make_default)]
        for name, one in settings.model_fields.items()
    }
    config = ConfigDict(extra="forbid", allow_inf_nan=False, validate_default=True, hide_input_in_errors=True)
    # The name ReadToken in an annotation is looked up in this module.
    return create_model(settings.__name__, __config__=config, __module__=__name__, **fields)


MODELS: dict[type[BaseSettings], type[BaseModel]] = {one: _model(one) for one in (AlertSettings, Settings)}


def explained(error: ValueError, origin_of: Callable[[str], str]) -> SettingsError:
    """The first of the problems that pydantic found, for the user. `origin_of` says where a setting was given."""
    if not isinstance(error, ValidationError):
        raise error
    problem = error.errors()[0]
    name = str(problem["loc"][0])
    origin = origin_of(name)
    if name == "read_tokens" and len(problem["loc"]) > 1:
        origin = _entry_of_tokens(origin, error)
    if problem["type"] == "extra_forbidden":
        return SettingsError(f"{origin} is not a setting.{suggestion(name, Settings.model_fields)}")
    secret = _SECRET_NAME.search(name) or re.search("[@?]", str(problem["input"]))
    found = "" if secret else f" (got {brief(problem['input'])})"
    message = problem["msg"].removeprefix("Value error, ").replace("items after validation", "characters")
    return SettingsError(f"{origin}: {message}{found}.")


def _entry_of_tokens(origin: str, error: ValidationError) -> str:
    """The place in `read_tokens` of the first problem. Raises SettingsError if that entry has the wrong keys."""
    problems = error.errors()
    entry, key = problems[0]["loc"][:2], problems[0]["loc"][2:]
    origin = f"{origin}, entry {int(entry[1]) + 1}"
    # An unknown key is not shown, since it may be a token that was put in the wrong place.
    unknown = [str(one["loc"][2]) for one in problems if one["loc"][:2] == entry and one["type"] == "extra_forbidden"]
    if unknown or not key or problems[0]["type"] == "missing":
        hint = suggestion(unknown[0], ReadToken.model_fields) if unknown else ""
        raise SettingsError(
            f"{origin}: give `token`, `federation`, optionally `site`, and no other key.{hint}"
        ) from None
    return f"{origin}, {key[0]}"
