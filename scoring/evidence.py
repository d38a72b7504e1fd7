"""Filling a FactSheet from a span of rounds."""

from fedgauge.scoring.factsheet import EMISSION_FIELDS, Evidence, FactSheet
from fedgauge.scoring.timeline import Moment
from fedgauge.sums import Sums, mean, source_shares

# A model whose size is not declared is taken to send one 32-bit number per parameter.
_BYTES_PER_PARAMETER = 4

_DECLARED = {
    "rounds": "configuration/total_round_num",
    "clients": "participants/client_num",
    "selection_rate": "participants/sample_client_rate",
    "local_steps": "configuration/local_update_steps",
    "model_parameters": "system/avg_model_size",
}


def observed_clients(sums: Sums) -> int:
    """The larger of the two counts and not their union, since nodes without a shared key go by two names."""
    return round(max(sums.get("new_clients", 0), sums.get("new_selected", 0)))


def factsheet(moment: Moment, span: Sums) -> FactSheet:
    """`span` is the moment's cumulative or window sums. It decides the means; the run's size is the same for both."""
    sheet = {path: Evidence(moment.facts[name], "declared") for name, path in _DECLARED.items() if name in moment.facts}

    def observe(path: str, value: float | None, source: str = "measured") -> None:
        if value is not None and path not in sheet:
            sheet[path] = Evidence(value, source)

    observe("configuration/total_round_num", moment.last_round or None)
    observe("participants/client_num", observed_clients(moment.cumulative) or None)
    if (engaged := mean(span, "engaged")) and (clients := sheet.get("participants/client_num")):
        observe("participants/sample_client_rate", min(1.0, engaged / clients.value))
    observe("configuration/local_update_steps", mean(span, "local_steps"))
    observe("participants/avg_dataset_size", mean(span, "samples"))
    if update_bytes := mean(span, "update_bytes"):
        observe("system/avg_model_size", update_bytes / _BYTES_PER_PARAMETER, "estimated")

    for phase, (path, grams_per_unit) in EMISSION_FIELDS.items():
        if f"{phase}_kwh" in span:
            observe(path, span.get(f"{phase}_g", 0.0) / grams_per_unit, "derived")
    for side, suffix in (("client", "clients"), ("server", "server")):
        sheet |= _site_means(span, side, suffix)
    return sheet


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
