"""Settings: arguments first, then FEDGAUGE_* variables, then fedgauge.toml in the working folder."""

import json
import os
import re
from base64 import b64encode
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_origin

from fedgauge.addresses import http_url
from fedgauge.alert_settings import AlertSettings, Token, fits_a_header
from fedgauge.errors import InputError, SettingsError
from fedgauge.model.limits import Limits
from fedgauge.model.units import KWH_PER_BYTE
from fedgauge.model.values import MAX_G_PER_KWH
from fedgauge.secret_text import SecretStr
from fedgauge.settings_base import Check, made_by
from fedgauge.text import printable, read_toml

if TYPE_CHECKING:
    from fedgauge.settings_schema import ReadToken

SETTINGS_FILE = Path("fedgauge.toml")

_BROKER = r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):\d{1,5}"

Secret = Annotated[SecretStr, Limits(min_length=16)]
_InfluxUser = Annotated[str, Limits(pattern=r"^[^:]+$")]
Topic = Literal["events", "changes", "scores", "rejected", "deletions", "rebuilds"]


def _user_data_dir() -> Path:
    from platformdirs import user_data_path

    return user_data_path("fedgauge", appauthor=False)


def _absolute(path: Path | None) -> Path | None:
    # Training code may change its working folder after the collector is made.
    try:
        return path and path.expanduser().absolute()
    except RuntimeError:
        raise ValueError("there is no such home folder") from None


def _certificates(path: Path | None) -> Path | None:
    if path is not None:
        import ssl

        try:
            ssl.create_default_context(cafile=path)
        except OSError as error:
            raise ValueError(f"cannot read PEM certificates there: {error.strerror}") from None
    return path


def _destination(url: str | None) -> str | None:
    if not url:
        return None
    if url.startswith("kafka://"):
        if not re.fullmatch(rf"kafka://{_BROKER}(,{_BROKER})*/?", url):
            raise ValueError("write Kafka brokers as kafka://host:port[,host:port]")
        return url.rstrip("/")
    return http_url(url, "http://host:port, https://host or kafka://host:port")


def _influx(url: str | None) -> str | None:
    return http_url(url, "http://host:8086") if url else None


def _service(url: str | None) -> str | None:
    return http_url(url, "http://host:port or https://host") if url else None


def _web_service(url: str | None) -> str | None:
    return None if url is None else http_url(url, "https://host/path")


def _for_writing_only(tokens: dict[str, SecretStr], read_token: SecretStr | None) -> dict[str, SecretStr]:
    for token in tokens.values():
        if fits_a_header(token) == read_token:
            raise ValueError("one of them is also the read token. Give reading a token of its own")
    return tokens


def _each_for_one_use(
    limited: list["ReadToken"], write_tokens: dict[str, SecretStr] | None, read_token: SecretStr | None
) -> list["ReadToken"]:
    uses: dict[SecretStr | None, str] = dict.fromkeys((write_tokens or {}).values(), "a write token")
    uses[read_token] = "the read token"
    scopes: dict[SecretStr, ReadToken] = {}
    for number, one in enumerate(limited, 1):
        fits_a_header(one.token)
        if one.token in uses or scopes.setdefault(one.token, one) != one:
            use = uses.get(one.token, "that of an entry for something else")
            raise ValueError(f"the token of entry {number} is also {use}. Give it a token of its own")
    return limited


def _with_its_user(server: str) -> Check:
    def rule(password: SecretStr | None, user: str | None, token: SecretStr | None) -> SecretStr | None:
        if bool(password) != bool(user):
            raise ValueError(f"set it and {server}_user together")
        if password and token:
            raise ValueError(f"set either it or {server}_token")
        return password

    return Check(rule, f"{server}_user", f"{server}_token")


class Settings(AlertSettings):
    """The validated settings of a collector, a service or a command. docs/settings.md describes each field."""

    data_dir: Annotated[Path, Check(_absolute)] = made_by(_user_data_dir)
    url: Annotated[str | None, Check(_destination)] = None
    token: Token = None
    ca_file: Annotated[Path | None, Check(_absolute), Check(_certificates)] = None
    status_url: Annotated[str | None, Check(_service)] = None
    status_token: Token = None

    node: str | None = None
    show_name: bool = False
    key: Secret | None = None
    location: str | None = None
    g_per_kwh: Annotated[float, Limits(ge=0, le=MAX_G_PER_KWH)] | None = None
    cpu: Annotated[str, Limits(min_length=1, max_length=200)] | None = None
    mark_per_watt: dict[str, Annotated[float, Limits(gt=0, le=1e6)]] = made_by(dict)
    meter: Literal["auto", "rapl", "codecarbon", "cpu_time"] = "auto"
    watts: Annotated[float, Limits(gt=0, le=1e7)] | None = None
    pue: Annotated[float, Limits(ge=1, le=10)] = 1.0
    machine: Annotated[str, Limits(min_length=1, max_length=200)] | None = None
    machine_share: Annotated[float, Limits(gt=0, le=1)] | None = None
    idle_watts: Annotated[float, Limits(ge=0, le=1e7)] | None = None
    embodied_kg: Annotated[float, Limits(ge=0, le=1e8)] | None = None
    lifespan_years: Annotated[float, Limits(ge=0.1, le=100)] | None = None
    grid_series: Annotated[Path | None, Check(_absolute)] = None
    grid_column: Annotated[str, Limits(min_length=1, max_length=200)] | None = None
    grid_service: Literal["electricitymaps", "gb"] | None = None
    grid_zone: Annotated[str, Limits(pattern=r"^[A-Za-z0-9 -]{1,32}$")] | None = None
    grid_token: Token = None
    grid_url: Annotated[str | None, Check(_web_service)] = None
    ip_location_url: Annotated[str, Check(_web_service)] = "https://get.geojs.io/v1/ip/geo.json"
    slice_seconds: Annotated[float, Limits(gt=0, le=3600)] = 30.0
    flush_seconds: Annotated[float, Limits(ge=0, le=86_400)] = 3.0
    spool_max_mb: Annotated[float, Limits(gt=0, le=1e6)] = 1000.0

    kwh_per_byte: Annotated[float, Limits(ge=0, le=1e-6)] = KWH_PER_BYTE
    profile: str = "default"
    window_rounds: Annotated[int, Limits(ge=1, le=10_000)] = 10
    log_retention_days: Annotated[float, Limits(gt=0, le=1e5)] | None = None
    read_token: Annotated[Secret | None, Check(fits_a_header)] = None
    write_tokens: Annotated[dict[str, Secret], Check(_for_writing_only, "read_token")] = made_by(dict)
    read_tokens: Annotated[list["ReadToken"], Check(_each_for_one_use, "write_tokens", "read_token")] = made_by(list)

    topic_prefix: Annotated[str, Limits(pattern=r"^[A-Za-z0-9._-]{1,64}$")] = "fedgauge"
    kafka_user: str | None = None
    kafka_password: Annotated[SecretStr | None, _with_its_user("kafka")] = None
    kafka_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"] = "SCRAM-SHA-512"
    kafka_tls: bool | None = None
    influx_url: Annotated[str | None, Check(_influx)] = None
    influx_database: Annotated[str, Limits(pattern=r"^[A-Za-z0-9_-]{1,64}$")] = "fedgauge"
    influx_token: Token = None
    influx_user: _InfluxUser | None = None
    influx_password: Annotated[SecretStr | None, _with_its_user("influx")] = None
    grafana_influx_token: Token = None
    grafana_influx_user: _InfluxUser | None = None
    grafana_influx_password: Annotated[SecretStr | None, _with_its_user("grafana_influx")] = None

    @property
    def kafka_protocol(self) -> str:
        """Kafka's `security_protocol`. A login goes over TLS unless that is switched off."""
        if self.kafka_user:
            return "SASL_PLAINTEXT" if self.kafka_tls is False else "SASL_SSL"
        return "SSL" if self.kafka_tls else "PLAINTEXT"

    def quoted(self, said: object) -> str:
        """Another server's words, as one line without our secrets: its error may repeat what it was sent."""
        text = str(said).strip()
        secrets = [one.get_secret_value() for _, value in self for one in _secrets_in(value) if one]
        if self.influx_password:
            secrets.append(b64encode(f"{self.influx_user}:{self.influx_password.get_secret_value()}".encode()).decode())
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return printable(text, 600)

    def holding_secrets(self) -> list[str]:
        """The names of the settings that have a token, a password or a key in them."""
        return [name for name, value in self if _secrets_in(value)]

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


def _secrets_in(value: object) -> list[SecretStr]:
    if isinstance(value, dict | list):
        return [one for item in (value.values() if isinstance(value, dict) else value) for one in _secrets_in(item)]
    secret = getattr(value, "token", value)  # a ReadToken has one
    return [secret] if isinstance(secret, SecretStr) else []


def _variables() -> dict[str, Any]:
    """The FEDGAUGE_* variables, by the name of their setting."""
    variables = {name.upper(): text for name, text in os.environ.items() if text}
    found: dict[str, Any] = {}
    for name, field in Settings.model_fields.items():
        if (text := variables.get(variable := f"FEDGAUGE_{name.upper()}")) is not None:
            try:
                found[name] = json.loads(text) if get_origin(field.annotation) in (dict, list) else text
            except (ValueError, RecursionError):
                raise SettingsError(f'{variable} must be JSON, in the form {{"a": ...}} or ["a"].') from None
    return found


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

    def origin_of(name: str) -> str:
        if name in given or name not in merged:
            return name
        return f"FEDGAUGE_{name.upper()}" if name in in_environment else f"{name} in {SETTINGS_FILE.absolute()}"

    try:
        return Settings(**merged)
    except ValueError as error:
        from fedgauge.settings_schema import explained

        raise explained(error, origin_of) from None
