"""The settings for alerts, budgets and Grafana. They are part of Settings."""

import re
from typing import Annotated

from fedgauge.addresses import is_web_address
from fedgauge.model.limits import Limits
from fedgauge.secret_text import SecretStr
from fedgauge.settings_base import BaseSettings, Check, made_by

# The processor remembers this many selections that a site has not answered.
MOST_MISSED_ROUNDS = 15


def fits_a_header(token: SecretStr | None) -> SecretStr | None:
    """Return a token, or raise ValueError if an HTTP header cannot carry it."""
    if token is not None and not re.fullmatch(r"[ -~]+", token.get_secret_value()):
        raise ValueError("a token is printable ASCII, on one line")
    return token


def _web_address(address: SecretStr | str | None) -> SecretStr | str | None:
    if address is not None:
        url = address.get_secret_value() if isinstance(address, SecretStr) else address
        if not (url.isascii() and is_web_address(url, may_have_query=True)):
            raise ValueError("write it as http(s)://host/path, without a user name or spaces")
    return address


Token = Annotated[SecretStr | None, Check(fits_a_header)]
_Webhook = Annotated[SecretStr | None, Check(_web_address)]
_Threshold = Annotated[float, Limits(ge=0, le=1)]
_Grams = Annotated[float, Limits(gt=0)]


class AlertSettings(BaseSettings):
    """The thresholds of alerts, the carbon budgets, and the addresses of the webhook and of Grafana."""

    alert_sustainability_below: _Threshold = 0.5
    alert_sustainability_drop: _Threshold = 0.1
    alert_trust_below: _Threshold = 0.4
    alert_coverage_drop: _Threshold = 0.01
    alert_silent_seconds: Annotated[float, Limits(gt=0)] = 900.0
    alert_missed_rounds: Annotated[int, Limits(ge=1, le=MOST_MISSED_ROUNDS)] = 3
    alerts_off: list[str] = made_by(list)
    alert_webhook: _Webhook = None
    budget_g: _Grams | None = None
    budgets_g: dict[str, _Grams] = made_by(dict)
    grafana_url: Annotated[str | None, Check(_web_address)] = None
    grafana_token: Token = None
    grafana_webhook: _Webhook = None

    def budget_of(self, federation: str) -> float | None:
        """A federation's carbon budget in grams, or None."""
        return self.budgets_g.get(federation, self.budget_g)
