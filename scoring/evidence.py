"""Filling a FactSheet from a span of rounds."""

from typing import cast

from fedgauge.model.facts import CONFIG_PATHS, Scalar
from fedgauge.model.sums import Sums, mean, source_shares
from fedgauge.scoring.factsheet import EMISSION_FIELDS, Evidence, FactSheet, overridden
from fedgauge.scoring.metrics import NOT_APPLICABLE
from fedgauge.scoring.observed import findings
from fedgauge.scoring.profile import Profile
from fedgauge.scoring.timeline import Snapshot

# A model whose size is not declared is taken to send one 32-bit number per parameter.
_BYTES_PER_PARAMETER = 4

# What only a server does: it has a place and hardware, it selects, and it sends the downlink.
_SERVER_ONLY = (
    "participants/client_selector",
    "fairness/selection_cv",
    "system/avg_download_bytes",
    "system/total_download_bytes",
    "sustainability/avg_carbon_intensity_server",
    "sustainability/avg_power_performance_server",
)


def observed_clients(sums: Sums) -> int:
    """The larger of the two counts and not their union, since nodes without a shared key go by two names."""
    return round(max(sums.get("new_clients", 0), sums.get("new_selected", 0)))


def factsheet(moment: Snapshot, span: Sums, profile: Profile) -> FactSheet:
    """`span` is the moment's cumulative or window sums. It decides the means, and nothing else differs."""
    facts, whole = moment.facts, moment.cumulative
    sheet = {path: Evidence(facts[name], "declared") for name, path in CONFIG_PATHS.items() if name in facts}

    def observe(path: str, value: Scalar | None, source: str = "measured") -> None:
        if value is not None and path not in sheet:
            sheet[path] = Evidence(value, source)

    clients = cast(float, facts.get("clients", observed_clients(whole)))
    observe("configuration/total_round_num", moment.last_round or None)
    observe("participants/client_num", observed_clients(whole) or None)
    if (engaged := mean(span, "engaged")) and clients:
        observe("participants/sample_client_rate", min(1.0, engaged / clients))
    observe("configuration/local_update_steps", mean(span, "local_steps"))
    observe("participants/avg_dataset_size", mean(span, "samples"))

    observe("configuration/training_model", facts.get("counted_kind"))
    observe("configuration/trainable_param_num", facts.get("counted_trainable"))
    observe("configuration/trainable_param_num", facts.get("model_parameters"), "declared")
    observe("system/avg_model_size", facts.get("counted_parameters"))
    if update_bytes := mean(span, "update_bytes"):
        observe("system/avg_model_size", update_bytes / _BYTES_PER_PARAMETER, "estimated")
    for path, found in findings(moment, clients):
        observe(path, None if isinstance(found, str) else found)

    observe("system/avg_time_minutes", (moment.last_at - moment.first_at) / 60 if moment.last_round else None)
    for link, load in (("uplink", "upload"), ("downlink", "download")):
        if sent := whole.get(f"{link}_bytes"):
            observe(f"system/total_{load}_bytes", sent)
            observe(f"system/avg_{load}_bytes", sent / clients if clients else None)
    for phase, (path, grams_per_unit) in EMISSION_FIELDS.items():
        if f"{phase}_kwh" in span:
            observe(path, span.get(f"{phase}_g", 0.0) / grams_per_unit, "derived")
    for side, suffix in (("client", "clients"), ("server", "server")):
        sheet |= _site_means(span, side, suffix)
    if whole.get("peer_rounds") and not whole.get("server_rounds"):
        sheet = dict.fromkeys(_SERVER_ONLY, Evidence(None, NOT_APPLICABLE)) | sheet
    return overridden(sheet, profile.overrides) if profile.values else sheet


def reasons(moment: Snapshot) -> dict[str, str]:
    """Why a field has no value although its evidence was sent."""
    return {path: found for path, found in findings(moment, 0) if isinstance(found, str)}


def _site_means(span: Sums, side: str, suffix: str) -> FactSheet:
    sheet = {}
    cpu, gpu = f"{side}_cpu", f"{side}_gpu"
    for name, quantities in (
        ("avg_carbon_intensity", (f"{side}_intensity",)),
        ("avg_power_performance", (cpu, gpu)),
        ("avg_gpu_power_performance", (gpu,)),
    ):
        if (value := mean(span, *quantities)) is not None:
            shares = source_shares(span, *quantities)
            evidence = Evidence(value, "mixed", shares) if len(shares) > 1 else Evidence(value, next(iter(shares)))
            sheet[f"sustainability/{name}_{suffix}"] = evidence
    if gpus := span.get(f"{gpu}.n"):
        sheet[f"sustainability/gpu_share_{suffix}"] = Evidence(gpus / (gpus + span.get(f"{cpu}.n", 0.0)), "derived")
    return sheet
