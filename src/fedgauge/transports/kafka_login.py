"""Connecting kafka-python to a broker, with TLS and SASL where they are set."""

import logging
import socket
from typing import Any

from fedgauge.settings import Settings
from fedgauge.transports.tls import explained, trust

_PROBE_SECONDS = 3
# Their debug lines hold the client's whole configuration, and the bytes of the login.
_LOGGERS_OF_SECRETS = ("kafka.admin.client", "kafka.net.connection", "kafka.protocol.parser")


def client_options(settings: Settings, timeout_seconds: int) -> dict[str, Any]:
    """The options of a kafka-python producer or admin client."""
    options: dict[str, Any] = {
        "bootstrap_servers": settings.brokers.split(","),
        "client_id": "fedgauge",
        "bootstrap_timeout_ms": timeout_seconds * 1000,
        "request_timeout_ms": timeout_seconds * 1000,
        "security_protocol": settings.kafka_protocol,
    }
    if settings.kafka_protocol.endswith("SSL"):
        options["ssl_context"] = trust(settings.ca_file)
    if settings.kafka_password:
        for name in _LOGGERS_OF_SECRETS:
            logging.getLogger(name).addFilter(_above_debug)
        options |= {"sasl_mechanism": settings.kafka_mechanism, "sasl_plain_username": settings.kafka_user}
        options["sasl_plain_password"] = settings.kafka_password.get_secret_value()
    return options


def _above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG


def diagnosis(settings: Settings) -> str:
    """Say why Kafka cannot be reached.

    The clients time out alike whatever is wrong, so this tries the first broker step by step.
    """
    first = settings.brokers.split(",")[0]
    host, _, port = first.rpartition(":")
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _PROBE_SECONDS) as plain:
            try:
                if settings.kafka_protocol.endswith("SSL"):
                    trust(settings.ca_file).wrap_socket(plain, server_hostname=host.strip("[]")).close()
            except OSError as error:
                return f"TLS with {first} failed: {explained(error)}."
    except (OSError, ValueError, OverflowError):
        return f"Nothing answers at {first}: check that Kafka is running there."
    if settings.kafka_user:
        return f"{first} answers, so check kafka_user, kafka_password and kafka_mechanism."
    return f"{first} answers, so it may be starting, or may need kafka_tls or kafka_user."
