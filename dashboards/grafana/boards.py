"""The Grafana dashboards: which panels and variables each has."""

from collections.abc import Sequence
from typing import Any

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models import dashboard as model

from fedgauge.alert_settings import AlertSettings
from fedgauge.dashboards.grafana import run_panels, service_panels, variables
from fedgauge.dashboards.grafana.panels import document
from fedgauge.scoring.profile import Profile

HOME_UID = "fedgauge-fleet"
_OVERVIEW_UID = "fedgauge-overview"


def dashboards(profile: Profile, settings: AlertSettings) -> list[dict[str, Any]]:
    """Every dashboard as Grafana's JSON, with the alerts' thresholds drawn in."""
    of_run = [variables.run_picker(), variables.profile_picker(profile, "score")]
    by_round = [*of_run, *variables.round_range()]
    return [
        _dashboard(HOME_UID, "Fleet", service_panels.fleet(_OVERVIEW_UID), [variables.profile_picker(profile, "run")]),
        _dashboard(_OVERVIEW_UID, "Overview", run_panels.overview(profile, settings), by_round),
        _dashboard("fedgauge-sustainability", "Sustainability", run_panels.sustainability(settings), by_round),
        _dashboard("fedgauge-pipeline", "Pipeline health", service_panels.pipeline(settings), of_run),
        _dashboard("fedgauge-variants", "Saved rescorings", run_panels.variants(), by_round),
    ]


def _dashboard(uid: str, title: str, panels: Sequence[Any], pickers: list[Any]) -> dict[str, Any]:
    others = dashboard.DashboardLink("fedgauge").type(model.DashboardLinkType.DASHBOARDS).tags(["fedgauge"])
    board = (
        dashboard.Dashboard(f"fedgauge: {title}")
        .uid(uid)
        .tags(["fedgauge"])
        .refresh("10s")
        .time("now-24h", "now")
        .link(others.include_vars(True).keep_time(True))
        .variables(pickers)
    )
    for number, panel in enumerate(panels, 1):
        board.with_panel(panel.id(number))
    built = document(board)
    # The SDK gives every link a placement, and Grafana 12.3 then draws none of them.
    for link in built["links"]:
        link.pop("placement", None)
    return built
