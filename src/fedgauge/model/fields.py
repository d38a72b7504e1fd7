"""The table of FactSheet fields: the raw values that profiles score, under FederatedTrust's names.

A row says what kind of value a field holds, where the value comes from, and which call supplies it. A quantity that
is named here becomes a field of its event and is stored, with no further code. CONTRIBUTING.md adds one step by step.
"""

from collections.abc import Sequence
from typing import Any, Literal

from fedgauge.model import conduct, observed, predicted, verified
from fedgauge.model.conduct import rate_details
from fedgauge.model.observed import SiteRoundMean, emissions, gpu_share, traffic
from fedgauge.model.phases import COMPUTE_PHASES, DIRECTIONS
from fedgauge.model.predicted import details as pool_details
from fedgauge.model.quantities import (
    Details,
    Highest,
    Latest,
    Lowest,
    ProbeMean,
    Quantity,
    Reader,
    RoundMean,
    SiteMean,
    Spread,
)
from fedgauge.model.values import Amount, Count, Number, Positive, Share, ShortText, Text
from fedgauge.model.verified import undeclared, unproven

# How a value is written in a FactSheet file or after --set, and which metrics can score it.
Kind = Literal["text", "flag", "share", "amount", "bytes", "number"]

_UNITS = {
    "text": "name",
    "flag": "yes or no",
    "share": "share",
    "amount": "number",
    "bytes": "bytes",
    "number": "number",
}
_CV, _MARK = "coefficient of variation", "PassMark mark per watt"


class Field:
    """One field of the FactSheet.

    Args:
        path: Its section and name.
        kind: The kind of its value.
        readers: Where its value comes from. The first that finds anything decides.
        call: The line of code that supplies it, which a report shows while it is missing. None marks a field that
            no built-in metric waits for.
        unit: The unit of its value, where its kind does not say.
        strict: The readers for a profile that goes by what is observed, if they are others.
        strict_call: The line of code for such a profile, if it is another.
        details: Reads what a report shows beside the value.
        needs_server: It does not apply to a federation of peers.
        ours: FederatedTrust's FactSheet lacks it, so it is written only when it has a value.
    """

    def __init__(
        self,
        path: str,
        kind: Kind,
        *readers: Reader,
        call: str | None,
        unit: str | None = None,
        strict: Sequence[Reader] = (),
        strict_call: str | None = None,
        details: Details | None = None,
        needs_server: bool = False,
        ours: bool = False,
    ) -> None:
        self.path, self.kind, self.readers, self.call = path, kind, readers, call
        self.strict, self.strict_call = strict or readers, strict_call or call
        self.unit, self.details = unit or _UNITS[kind], details
        self.needs_server, self.ours = needs_server, ours


def _description(path: str) -> Field:
    name = path.partition("/")[2]
    return Field(path, "text", Latest(name, "config", Text), call=f"server.describe({name}=...)")


def _setting(path: str, kind: Kind, declared: Quantity, *otherwise: Reader, **more: Any) -> Field:
    return Field(path, kind, declared, *otherwise, call=f"server.configure({declared.key}=...)", **more)


_PROBE = "client.probe(round, model, inputs)"
_EVALUATED = "client.evaluated(round, accuracy=..., loss=...)"
_DATASET = "client.dataset(labels)"
_SELECTED = "server.start_round(round, selected=...)"
_MODEL = "server.model(model)"
_TRAINING = "client.training(round)"
_UPDATES = "server.updates(round, before, replies)"
_PREDICTIONS = "client.predictions(round, labels, probabilities)"
_NOISE = "server.configure(dp_noise_multiplier=..., dp_delta=...), or dp_epsilon=..."

_ACCURACY = SiteMean("accuracy", "evaluation")
_SERVER_ACCURACY = Latest("server_accuracy", "evaluation", Share, key="accuracy", sender="server")
_CLIENTS = Latest("clients", "config", Positive)
_SELECTION_RATE = Latest("selection_rate", "config", Share)
_ROUNDS = Latest("rounds", "config", Positive)
_LOCAL_STEPS, _STEPS_TAKEN = Latest("local_steps", "config", Count), SiteRoundMean("local_steps", source="measured")
_MODEL_TYPE, _COUNTED_KIND = Latest("model_type", "config", Text), Latest("counted_kind", "model", Text, key="kind")
_MODEL_PARAMETERS = Latest("model_parameters", "config", Count)
_SIZE_BEYOND = verified.size_beyond(_MODEL_PARAMETERS)
_COUNTED = Latest("counted_parameters", "model", Count, key="parameters")
_TRAINABLE = Latest("counted_trainable", "model", Count, key="trainable")
_ENTROPY, _IMBALANCE = Latest("avg_entropy", "config", Share), Latest("class_imbalance", "config", Share)
# Privacy that one site gave up, or that was given up once, does not come back with a later statement.
_PRIVATE, _EPSILON = Lowest("differential_privacy", "config", bool), Highest("dp_epsilon", "config", Amount)
CLASSES = Highest("classes", "config", Positive)

# Each phase's field, and the grams in its unit. FederatedTrust writes computing in kg and communication in g.
EMISSION_FIELDS: dict[str, tuple[str, int]] = {
    **{phase: (f"sustainability/emissions_{phase}", 1000) for phase in COMPUTE_PHASES},
    **{direction: (f"sustainability/emissions_communication_{direction}", 1) for direction in DIRECTIONS},
}
_FEDERATEDTRUST_PHASES = ("training", "aggregation", "uplink", "downlink")
_CALL_OF_PHASE = {
    "aggregation": "server.aggregation(round), with a location",
    "evaluation": "client.evaluation(round), with a location",
    "uplink": "client.sent(round, bytes), with a location",
    "downlink": "server.sent(round, bytes), with a location",
}

# fmt: off
_TABLE = [
    _description("project/overview"),
    _description("project/purpose"),
    _description("project/background"),

    _description("data/provenance"),
    _description("data/preprocessing"),
    Field("data/avg_entropy", "amount", observed.label_entropy, _ENTROPY, call=_DATASET, unit="share",
          strict=(verified.of_all_datasets(observed.label_entropy), unproven(_ENTROPY))),

    _setting("participants/client_num", "amount", _CLIENTS, observed.clients, unit="clients",
             strict=(observed.clients, unproven(_CLIENTS)), strict_call=_TRAINING),
    Field("participants/sample_client_rate", "share", _SELECTION_RATE, observed.selection_rate, call=_SELECTED,
          strict=(undeclared(observed.selection_rate), unproven(_SELECTION_RATE))),
    _setting("participants/client_selector", "text", Latest("selector", "config", Text), needs_server=True),
    Field("participants/avg_dataset_size", "amount",
          SiteRoundMean("samples", source="measured"), call="client.training(round, samples=...)", unit="samples"),
    Field("participants/completed_updates", "amount", conduct.completed_updates,
          call=_TRAINING, unit="updates", ours=True),
    Field("participants/participation", "share", conduct.participation,
          call=f"{_SELECTED}, and server.end_round(round, failed=...)", ours=True,
          details=rate_details("tally.settled_delivered", "tally.settled")),
    Field("participants/update_integrity", "share", conduct.update_integrity, call=_UPDATES, ours=True,
          details=rate_details("updates.flagged", "updates.checked", complement=True), needs_server=True),

    _setting("configuration/optimization_algorithm", "text", Latest("algorithm", "config", Text)),
    Field("configuration/training_model", "text", _MODEL_TYPE, _COUNTED_KIND,
          call=f"{_MODEL}, or server.configure(model_type=...)",
          strict=(_COUNTED_KIND, unproven(_MODEL_TYPE)), strict_call=f"{_MODEL}, with the model and not its arrays"),
    _setting("configuration/personalization", "flag", Latest("personalization", "config", bool)),
    _setting("configuration/differential_privacy", "flag", _PRIVATE,
             strict=(conduct.noise_in_every_round, _PRIVATE), strict_call=_NOISE),
    _setting("configuration/dp_epsilon", "amount", _EPSILON, unit="epsilon",
             strict=(conduct.privacy_spent, _EPSILON), strict_call=_NOISE, details=conduct.privacy_details),
    Field("configuration/trainable_param_num", "amount", _TRAINABLE, _MODEL_PARAMETERS, call=_MODEL, unit="parameters",
          strict=(_TRAINABLE, _COUNTED, unproven(_SIZE_BEYOND), unproven(_MODEL_PARAMETERS))),
    _setting("configuration/total_round_num", "amount", _ROUNDS, observed.rounds, unit="rounds",
             strict=(verified.rounds_beyond_plan, _ROUNDS)),
    _setting("configuration/learning_rate", "amount", Latest("learning_rate", "config", Amount)),
    Field("configuration/local_update_steps", "amount", _LOCAL_STEPS, _STEPS_TAKEN, unit="steps per round",
          call="client.training(round, local_steps=...)", strict=(_STEPS_TAKEN, _LOCAL_STEPS)),
    Field("configuration/secure_rounds", "share", conduct.secure_rounds,
          call="server.configure(secure_aggregation=...)", ours=True,
          details=rate_details("tally.protected_rounds", "tally.rounds", cumulative=True)),
    Field("configuration/tolerated_share", "share", conduct.tolerated_share, ours=True, needs_server=True,
          call="server.configure(robust_rule=..., robust_setting=...)", details=conduct.rule_details),

    Field("performance/test_loss_avg", "number",
          RoundMean("client_loss", "evaluation", Number, key="loss", sender="site"),
          Latest("server_loss", "evaluation", Number, key="loss", sender="server"), call=_EVALUATED),
    Field("performance/test_acc_avg", "share", _ACCURACY, _SERVER_ACCURACY, call=_EVALUATED,
          strict=(verified.accuracy(_ACCURACY, _SERVER_ACCURACY),)),
    Field("performance/test_feature_importance_cv", "amount", ProbeMean("feature_importance"), call=_PROBE, unit=_CV),
    Field("performance/test_clever", "amount", ProbeMean("clever"), call=_PROBE, unit="L2 distance between inputs"),
    Field("performance/balanced_accuracy", "share", predicted.balanced_accuracy, call=_PREDICTIONS, ours=True,
          details=pool_details(n="rows", sites="sites", classes="classes", withheld="classes_withheld",
                               worst_site="worst_site_recall")),
    Field("performance/calibration_error", "share", predicted.calibration_error, call=_PREDICTIONS, ours=True,
          details=pool_details(n="rows", sites="sites", chance="chance_error", brier="brier", base_brier="base_brier")),
    Field("performance/membership_auc", "share", predicted.pooled("membership_auc", "attacked_sites"), unit="AUC",
          call=f'{_PREDICTIONS}, and again with split="train"', ours=True,
          details=pool_details(n="attacked_rows", sites="attacked_sites")),
    Field("performance/sound_rounds", "share", conduct.sound_rounds, call=_UPDATES, ours=True, needs_server=True,
          details=rate_details("tally.sound_rounds", "tally.checked_rounds")),

    Field("fairness/test_acc_cv", "amount", Spread(_ACCURACY), call=_EVALUATED, unit=_CV),
    Field("fairness/selection_cv", "amount", observed.selection_spread, call=_SELECTED, unit=_CV,
          strict=(undeclared(observed.selection_spread),), needs_server=True),
    Field("fairness/class_imbalance", "amount", observed.class_imbalance, _IMBALANCE, call=_DATASET, unit=_CV,
          strict=(verified.of_all_datasets(observed.class_imbalance), unproven(_IMBALANCE))),
    Field("fairness/equalised_odds", "share", predicted.pooled("equalised_odds", "grouped_sites"),
          call="client.predictions(round, labels, probabilities, groups=...)", unit="difference of rates", ours=True,
          details=pool_details(sites="grouped_sites", groups="groups", withheld="groups_withheld")),
    Field("fairness/benefit", "share", conduct.benefit, ours=True,
          call="client.evaluated(round, accuracy=..., local_accuracy=...)",
          details=rate_details("benefit.sum", "benefit.n", cumulative=True)),

    Field("system/avg_time_minutes", "amount", observed.minutes, call=_TRAINING, unit="minutes"),
    Field("system/avg_model_size", "amount", _MODEL_PARAMETERS, _COUNTED, observed.model_size, call=_MODEL,
          unit="parameters",
          strict=(_COUNTED, _SIZE_BEYOND, _MODEL_PARAMETERS, observed.model_size)),
    Field("system/avg_upload_bytes", "bytes", traffic("uplink", per_client=True), call="client.sent(round, bytes)",
          strict=(undeclared(traffic("uplink", per_client=True)),)),
    Field("system/avg_download_bytes", "bytes", traffic("downlink", per_client=True), call="server.sent(round, bytes)",
          strict=(undeclared(traffic("downlink", per_client=True)),), needs_server=True),
    Field("system/total_upload_bytes", "bytes", traffic("uplink"), call=None),
    Field("system/total_download_bytes", "bytes", traffic("downlink"), call=None, needs_server=True),

    Field("sustainability/avg_carbon_intensity_server", "amount", SiteRoundMean("server_intensity"), unit="g/kWh",
          call='Collector(..., role="server", location=...)', needs_server=True),
    Field("sustainability/avg_carbon_intensity_clients", "amount", SiteRoundMean("client_intensity"), unit="g/kWh",
          call="Collector(..., location=...)", strict=(verified.training_intensity,),
          strict_call=f"{_TRAINING}, with a location"),
    Field("sustainability/avg_power_performance_clients", "amount", SiteRoundMean("client_cpu", "client_gpu"),
          call="client.training(round), on hardware with a known figure", unit=_MARK,
          strict=(verified.rated("client"),)),
    Field("sustainability/avg_power_performance_server", "amount", SiteRoundMean("server_cpu", "server_gpu"),
          call="server.aggregation(round), on hardware with a known figure", unit=_MARK,
          strict=(verified.rated("server"),), needs_server=True),
    *(Field(path, "amount", emissions(phase, grams), call=_CALL_OF_PHASE.get(phase),
            unit="kg CO2e" if grams > 1 else "g CO2e", strict=(verified.emissions(phase, grams),),
            ours=phase not in _FEDERATEDTRUST_PHASES)
      for phase, (path, grams) in EMISSION_FIELDS.items()),
    Field("sustainability/gpu_share_clients", "share", gpu_share("client"), call=None, ours=True),
    Field("sustainability/gpu_share_server", "share", gpu_share("server"), call=None, ours=True),
    Field("sustainability/avg_gpu_power_performance_clients", "amount",
          SiteRoundMean("client_gpu"), call=None, unit=_MARK, ours=True),
    Field("sustainability/avg_gpu_power_performance_server", "amount",
          SiteRoundMean("server_gpu"), call=None, unit=_MARK, ours=True),
    Field("sustainability/training_kwh", "amount", verified.training_energy, call=_TRAINING, unit="kWh", ours=True),
]
# fmt: on

# Reported, but not the value of any field.
UNSCORED = (
    # The tally works the privacy that was spent, and each round's protection, out of these.
    Latest("dp_noise_multiplier", "config", Amount),
    Latest("dp_clipping_norm", "config", Amount),
    Latest("dp_delta", "config", Share),
    Lowest("site_noise_multiplier", "config", Amount, key="dp_noise_multiplier", sender="site"),
    Highest("dp_sampling_rate", "config", Share),
    Highest("dp_steps", "config", Amount),
    Latest("robust_rule", "config", Text),
    Latest("robust_setting", "config", Amount),
    Lowest("secure_aggregation", "config", bool),
    # The processor compares it with the site's accuracy in the same round.
    Quantity("local_accuracy", "evaluation", Share, sender="site"),
    # The figures on classes need these. The key ids differ exactly when the sites hash under different keys.
    CLASSES,
    Lowest("lowest_key_id", "dataset", ShortText, key="key_id", sender="site"),
    Highest("highest_key_id", "dataset", ShortText, key="key_id", sender="site"),
)

# By path, in the order in which a FactSheet is written: FederatedTrust's fields, then ours.
FIELDS = {field.path: field for field in sorted(_TABLE, key=lambda field: field.ours)}

_READERS = [one.quantity if isinstance(one, Spread) else one for field in _TABLE for one in field.readers]
QUANTITIES = tuple(dict.fromkeys(one for one in (*_READERS, *UNSCORED) if isinstance(one, Quantity)))
