"""The settings for alerts, budgets and Grafana. They are part of Settings."""

from typing import Annotated

from pydantic import BaseModel, Field, SecretStr, field_validator

from fedgauge.addresses import web_address

# The processor remembers this many selections that a site has not answered.
MOST_MISSED_ROUNDS = 15

_Threshold = Annotated[float, Field(ge=0, le=1)]
_Grams = Annotated[float, Field(gt=0)]


class AlertSettings(BaseModel):
    """The thresholds of alerts, the carbon budgets, and the addresses of the webhook and of Grafana."""

    alert_sustainability_below: _Threshold = 0.5
    alert_sustainability_drop: _Threshold = 0.1
    alert_trust_below: _Threshold = 0.4
    alert_coverage_drop: _Threshold = 0.01
    alert_silent_seconds: Annotated[float, Field(gt=0)] = 900.0
    alert_missed_rounds: Annotated[int, Field(ge=1, le=MOST_MISSED_ROUNDS)] = 3
    alerts_off: list[str] = []
    alert_webhook: SecretStr | None = None
    budget_g: _Grams | None = None
    budgets_g: dict[str, _Grams] = {}
    grafana_url: str | None = None
    grafana_token: SecretStr | None = None
    grafana_webhook: SecretStr | None = None

    @field_validator("alert_webhook", "grafana_url", "grafana_webhook")
    @classmethod
    def _web_address(cls, address: SecretStr | str | None) -> SecretStr | str | None:
        if address is not None:
            url = address.get_secret_value() if isinstance(address, SecretStr) else address
            if not (url.isascii() and web_address(url)):
                raise ValueError("write it as http(s)://host/path, without a user name or spaces")
        return address

    def budget_of(self, federation: str) -> float | None:
        """A federation's carbon budget in grams, or None."""
        return self.budgets_g.get(federation, self.budget_g)
