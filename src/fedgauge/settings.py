"""Settings: arguments first, then FEDGAUGE_* variables, then fedgauge.toml in the working folder."""

import json
import os
import re
from base64 import b64encode
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

from platformdirs import user_data_path
from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, ValidationInfo, field_validator

from fedgauge.addresses import http_url
from fedgauge.alert_settings import AlertSettings
from fedgauge.errors import InputError, SettingsError, suggestion
from fedgauge.model.units import KWH_PER_BYTE
from fedgauge.model.values import MAX_G_PER_KWH, NAME_RULE, is_name
from fedgauge.text import brief, printable, read_toml

SETTINGS_FILE = Path("fedgauge.toml")

_BROKER = r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):\d{1,5}"
_HEADER_TEXT = re.compile(r"[ -~]+")
_SECRET_NAME = re.compile("key|token|password|webhook")

Secret = Annotated[SecretStr, Field(min_length=16)]
_InfluxUser = Annotated[str, Field(pattern=r"^[^:]+$")]
Topic = Literal["events", "changes", "scores", "rejected", "deletions"]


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


class Settings(AlertSettings):
    """The validated settings of a collector, a service or a command. docs/settings.md describes each field."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True, hide_input_in_errors=True
    )

    data_dir: Path = Field(default_factory=lambda: user_data_path("fedgauge", appauthor=False))
    url: str | None = None
    token: SecretStr | None = None
    ca_file: Path | None = None
    status_url: str | None = None
    status_token: SecretStr | None = None

    node: str | None = None
    show_name: bool = False
    key: Secret | None = None
    location: str | None = None
    g_per_kwh: Annotated[float, Field(ge=0, le=MAX_G_PER_KWH)] | None = None
    cpu: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    mark_per_watt: dict[str, Annotated[float, Field(gt=0, le=1e6)]] = Field(default_factory=dict)
    meter: Literal["auto", "rapl", "codecarbon", "cpu_time"] = "auto"
    watts: Annotated[float, Field(gt=0, le=1e7)] | None = None
    pue: Annotated[float, Field(ge=1, le=10)] = 1.0
    machine: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    machine_share: Annotated[float, Field(gt=0, le=1)] | None = None
    idle_watts: Annotated[float, Field(ge=0, le=1e7)] | None = None
    embodied_kg: Annotated[float, Field(ge=0, le=1e8)] | None = None
    lifespan_years: Annotated[float, Field(ge=0.1, le=100)] | None = None
    grid_series: Path | None = None
    grid_column: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    grid_service: Literal["electricitymaps", "gb"] | None = None
    grid_zone: Annotated[str, Field(pattern=r"^[A-Za-z0-9 -]{1,32}$")] | None = None
    grid_token: SecretStr | None = None
    grid_url: str | None = None
    ip_location_url: str = "https://get.geojs.io/v1/ip/geo.json"
    slice_seconds: Annotated[float, Field(gt=0, le=3600)] = 30.0
    flush_seconds: Annotated[float, Field(ge=0, le=86_400)] = 3.0
    spool_max_mb: Annotated[float, Field(gt=0, le=1e6)] = 1000.0

    kwh_per_byte: Annotated[float, Field(ge=0, le=1e-6)] = KWH_PER_BYTE
    profile: str = "default"
    window_rounds: Annotated[int, Field(ge=1, le=10_000)] = 10
    log_retention_days: Annotated[float, Field(gt=0, le=1e5)] | None = None
    read_token: Secret | None = None
    write_tokens: dict[str, Secret] = Field(default_factory=dict)
    read_tokens: list[ReadToken] = Field(default_factory=list)

    topic_prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,64}$")] = "fedgauge"
    kafka_user: str | None = None
    kafka_password: SecretStr | None = None
    kafka_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = "SCRAM-SHA-512"
    kafka_tls: bool | None = None
    influx_url: str | None = None
    influx_database: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")] = "fedgauge"
    influx_token: SecretStr | None = None
    influx_user: _InfluxUser | None = None
    influx_password: SecretStr | None = None
    grafana_influx_token: SecretStr | None = None
    grafana_influx_user: _InfluxUser | None = None
    grafana_influx_password: SecretStr | None = None

    @field_validator("data_dir", "grid_series", "ca_file")
    @classmethod
    def _absolute(cls, path: Path | None) -> Path | None:
        # Training code may change its working folder after the collector is made.
        try:
            return path and path.expanduser().absolute()
        except RuntimeError:
            raise ValueError("there is no such home folder") from None

    @field_validator("ca_file")
    @classmethod
    def _certificates(cls, path: Path | None) -> Path | None:
        if path is not None:
            import ssl

            try:
                ssl.create_default_context(cafile=path)
            except OSError as error:
                raise ValueError(f"cannot read PEM certificates there: {error.strerror}") from None
        return path

    @field_validator("url")
    @classmethod
    def _destination(cls, url: str | None) -> str | None:
        if not url:
            return None
        if url.startswith("kafka://"):
            if not re.fullmatch(rf"kafka://{_BROKER}(,{_BROKER})*/?", url):
                raise ValueError("write Kafka brokers as kafka://host:port[,host:port]")
            return url.rstrip("/")
        return http_url(url, "http://host:port, https://host or kafka://host:port")

    @field_validator("influx_url")
    @classmethod
    def _influx(cls, url: str | None) -> str | None:
        return http_url(url, "http://host:8086") if url else None

    @field_validator("status_url")
    @classmethod
    def _service(cls, url: str | None) -> str | None:
        return http_url(url, "http://host:port or https://host") if url else None

    @field_validator("grid_url", "ip_location_url")
    @classmethod
    def _web_service(cls, url: str | None) -> str | None:
        return None if url is None else http_url(url, "https://host/path")

    @field_validator(
        "token", "status_token", "grid_token", "read_token", "influx_token", "grafana_token", "grafana_influx_token"
    )
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not _HEADER_TEXT.fullmatch(token.get_secret_value()):
            raise ValueError("a token is printable ASCII, on one line")
        return token

    @field_validator("write_tokens")
    @classmethod
    def _for_writing_only(cls, tokens: dict[str, SecretStr], others: ValidationInfo) -> dict[str, SecretStr]:
        for token in tokens.values():
            if cls._fits_a_header(token) == others.data.get("read_token"):
                raise ValueError("one of them is also the read token. Give reading a token of its own")
        return tokens

    @field_validator("read_tokens")
    @classmethod
    def _each_for_one_use(cls, limited: list[ReadToken], others: ValidationInfo) -> list[ReadToken]:
        uses = dict.fromkeys(others.data.get("write_tokens", {}).values(), "a write token")
        uses[others.data.get("read_token")] = "the read token"
        scopes: dict[SecretStr, ReadToken] = {}
        for number, one in enumerate(limited, 1):
            cls._fits_a_header(one.token)
            if one.token in uses or scopes.setdefault(one.token, one) != one:
                use = uses.get(one.token, "that of an entry for something else")
                raise ValueError(f"the token of entry {number} is also {use}. Give it a token of its own")
        return limited

    @field_validator("kafka_password", "influx_password", "grafana_influx_password")
    @classmethod
    def _with_its_user(cls, password: SecretStr | None, others: ValidationInfo) -> SecretStr | None:
        user = (others.field_name or "").replace("password", "user")
        if bool(password) != bool(others.data.get(user)):
            raise ValueError(f"set it and {user} together")
        if password and others.data.get(token := user.replace("user", "token")):
            raise ValueError(f"set either it or {token}")
        return password

    @property
    def kafka_protocol(self) -> str:
        """Kafka's `security_protocol`. A login goes over TLS unless that is switched off."""
        if self.kafka_user:
            return "SASL_PLAINTEXT" if self.kafka_tls is False else "SASL_SSL"
        return "SSL" if self.kafka_tls else "PLAINTEXT"

    def quoted(self, said: object) -> str:
        """Another server's words, as one line without our secrets: its error may repeat what it was sent."""
        text = str(said).strip()
        values = [*self.__dict__.values(), *self.write_tokens.values(), *(one.token for one in self.read_tokens)]
        secrets = [value.get_secret_value() for value in values if isinstance(value, SecretStr) and value]
        if self.influx_password:
            secrets.append(b64encode(f"{self.influx_user}:{self.influx_password.get_secret_value()}".encode()).decode())
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return printable(text, 600)

    @property
    def destination(self) -> Literal["folder", "http", "kafka"]:
        """The kind of destination that `url` names."""
        if self.url is None:
            return "folder"
        return "kafka" if self.url.startswith("kafka://") else "http"

    @property
    def brokers(self) -> str:
        """The Kafka brokers in `url`, separated by commas."""
        return (self.url or "").removeprefix("kafka://")

    def topic(self, name: Topic) -> str:
        """The full name of one of our Kafka topics."""
        return f"{self.topic_prefix}.{name}"


def _variables() -> dict[str, Any]:
    """The FEDGAUGE_* variables. pydantic-settings would add a fifth to the start-up of every training process."""
    variables = {name.upper(): text for name, text in os.environ.items() if text}
    found: dict[str, Any] = {}
    for name, field in Settings.model_fields.items():
        if (text := variables.get(variable := f"FEDGAUGE_{name.upper()}")) is not None:
            try:
                found[name] = json.loads(text) if get_origin(field.annotation) in (dict, list) else text
            except (ValueError, RecursionError):
                raise SettingsError(f'{variable} must be JSON, in the form {{"a": ...}} or ["a"].') from None
    return found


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


def load_settings(**arguments: Any) -> Settings:
    """Merge the three sources. An argument of None is not given. Raises SettingsError."""
    given = {name: value for name, value in arguments.items() if value is not None}
    try:
        in_file = read_toml(SETTINGS_FILE) if SETTINGS_FILE.exists() else {}
    except InputError as error:
        raise SettingsError(str(error)) from None
    in_environment = _variables()

    merged: dict[str, Any] = {}
    for source in (in_file, in_environment, given):
        if "location" in source:
            # An intensity from a weaker source describes some other place.
            merged.pop("g_per_kwh", None)
        if "meter" in source:
            merged.pop("watts", None)
        merged |= source
    try:
        return Settings(**merged)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        origin = f"{name} in {SETTINGS_FILE.absolute()}"
        if name in given or name not in merged:
            origin = name
        elif name in in_environment:
            origin = f"FEDGAUGE_{name.upper()}"
        if name == "read_tokens" and len(problem["loc"]) > 1:
            origin = _entry_of_tokens(origin, error)
        if problem["type"] == "extra_forbidden":
            raise SettingsError(f"{origin} is not a setting.{suggestion(name, Settings.model_fields)}") from None
        secret = _SECRET_NAME.search(name) or re.search("[@?]", str(problem["input"]))
        found = "" if secret else f" (got {brief(problem['input'])})"
        message = problem["msg"].removeprefix("Value error, ").replace("items after validation", "characters")
        raise SettingsError(f"{origin}: {message}{found}.") from None
