"""The table of FactSheet fields: the raw values that profiles score, under FederatedTrust's names.

A row says what kind of value a field holds, where the value comes from, and which call supplies it. A quantity that
is named here becomes a field of its event and is stored, with no further code. CONTRIBUTING.md adds one step by step.
"""

from typing import Literal

from fedgauge.model import observed
from fedgauge.model.observed import SiteRoundMean, emissions, gpu_share, traffic
from fedgauge.model.phases import COMPUTE_PHASES, DIRECTIONS
from fedgauge.model.quantities import Highest, Latest, Lowest, ProbeMean, Quantity, Reader, RoundMean, SiteMean, Spread
from fedgauge.model.values import Amount, Count, Number, Positive, Share, ShortText, Text

# How a value is written in a FactSheet file or after --set, and which metrics can score it.
Kind = Literal["text", "flag", "share", "amount", "bytes", "number"]


class Field:
    """One field of the FactSheet.

    Args:
        path: Its section and name.
        kind: The kind of its value.
        readers: Where its value comes from. The first that finds anything decides.
        call: The line of code that supplies it, which a report shows while it is missing. None marks a field that
            no built-in metric waits for.
        needs_server: It does not apply to a federation of peers.
        ours: FederatedTrust's FactSheet lacks it, so it is written only when it has a value.
    """

    def __init__(
        self, path: str, kind: Kind, *readers: Reader, call: str | None, needs_server: bool = False, ours: bool = False
    ) -> None:
        self.path, self.kind, self.readers, self.call = path, kind, readers, call
        self.needs_server, self.ours = needs_server, ours


def _description(path: str) -> Field:
    name = path.partition("/")[2]
    return Field(path, "text", Latest(name, "config", Text), call=f"server.describe({name}=...)")


def _setting(path: str, kind: Kind, declared: Quantity, *otherwise: Reader, needs_server: bool = False) -> Field:
    call = f"server.configure({declared.key}=...)"
    return Field(path, kind, declared, *otherwise, call=call, needs_server=needs_server)


_PROBE = "client.probe(round, model, inputs)"
_EVALUATED = "client.evaluated(round, accuracy=..., loss=...)"
_DATASET = "client.dataset(labels)"
_SELECTED = "server.start_round(round, selected=...)"
_MODEL = "server.model(model)"

_ACCURACY = SiteMean("accuracy", "evaluation")
_MODEL_PARAMETERS = Latest("model_parameters", "config", Count)
CLASSES = Highest("classes", "config", Positive)

# Each phase's field, and the grams in its unit. FederatedTrust writes computing in kg and communication in g.
EMISSION_FIELDS: dict[str, tuple[str, int]] = {
    **{phase: (f"sustainability/emissions_{phase}", 1000) for phase in COMPUTE_PHASES},
    **{direction: (f"sustainability/emissions_communication_{direction}", 1) for direction in DIRECTIONS},
}
_FEDERATEDTRUST_PHASES = ("training", "aggregation", "uplink", "downlink")

# fmt: off
_TABLE = [
    _description("project/overview"),
    _description("project/purpose"),
    _description("project/background"),

    _description("data/provenance"),
    _description("data/preprocessing"),
    Field("data/avg_entropy", "amount", observed.label_entropy, Latest("avg_entropy", "config", Share), call=_DATASET),

    _setting("participants/client_num", "amount", Latest("clients", "config", Positive), observed.clients),
    Field("participants/sample_client_rate", "share",
          Latest("selection_rate", "config", Share), observed.selection_rate, call=_SELECTED),
    _setting("participants/client_selector", "text", Latest("selector", "config", Text), needs_server=True),
    Field("participants/avg_dataset_size", "amount",
          SiteRoundMean("samples", source="measured"), call="client.training(round, samples=...)"),

    _setting("configuration/optimization_algorithm", "text", Latest("algorithm", "config", Text)),
    Field("configuration/training_model", "text",
          Latest("model_type", "config", Text), Latest("counted_kind", "model", Text, key="kind"),
          call=f"{_MODEL}, or server.configure(model_type=...)"),
    _setting("configuration/personalization", "flag", Latest("personalization", "config", bool)),
    # Privacy that one site gave up, or that was given up once, does not come back with a later statement.
    _setting("configuration/differential_privacy", "flag", Lowest("differential_privacy", "config", bool)),
    _setting("configuration/dp_epsilon", "amount", Highest("dp_epsilon", "config", Amount)),
    Field("configuration/trainable_param_num", "amount",
          Latest("counted_trainable", "model", Count, key="trainable"), _MODEL_PARAMETERS, call=_MODEL),
    _setting("configuration/total_round_num", "amount", Latest("rounds", "config", Positive), observed.rounds),
    _setting("configuration/learning_rate", "amount", Latest("learning_rate", "config", Amount)),
    Field("configuration/local_update_steps", "amount",
          Latest("local_steps", "config", Count), SiteRoundMean("local_steps", source="measured"),
          call="client.training(round, local_steps=...)"),

    Field("performance/test_loss_avg", "number",
          RoundMean("client_loss", "evaluation", Number, key="loss", sender="site"),
          Latest("server_loss", "evaluation", Number, key="loss", sender="server"), call=_EVALUATED),
    Field("performance/test_acc_avg", "share",
          _ACCURACY, Latest("server_accuracy", "evaluation", Share, key="accuracy", sender="server"), call=_EVALUATED),
    Field("performance/test_feature_importance_cv", "amount", ProbeMean("feature_importance"), call=_PROBE),
    Field("performance/test_clever", "amount", ProbeMean("clever"), call=_PROBE),

    Field("fairness/test_acc_cv", "amount", Spread(_ACCURACY), call=_EVALUATED),
    Field("fairness/selection_cv", "amount", observed.selection_spread, call=_SELECTED, needs_server=True),
    Field("fairness/class_imbalance", "amount",
          observed.class_imbalance, Latest("class_imbalance", "config", Share), call=_DATASET),

    Field("system/avg_time_minutes", "amount", observed.minutes, call="client.training(round)"),
    Field("system/avg_model_size", "amount",
          _MODEL_PARAMETERS, Latest("counted_parameters", "model", Count, key="parameters"), observed.model_size,
          call=_MODEL),
    Field("system/avg_upload_bytes", "bytes", traffic("uplink", per_client=True), call="client.sent(round, bytes)"),
    Field("system/avg_download_bytes", "bytes",
          traffic("downlink", per_client=True), call="server.sent(round, bytes)", needs_server=True),
    Field("system/total_upload_bytes", "bytes", traffic("uplink"), call=None),
    Field("system/total_download_bytes", "bytes", traffic("downlink"), call=None, needs_server=True),

    Field("sustainability/avg_carbon_intensity_server", "amount",
          SiteRoundMean("server_intensity"), call='Collector(..., role="server", location=...)', needs_server=True),
    Field("sustainability/avg_carbon_intensity_clients", "amount",
          SiteRoundMean("client_intensity"), call="Collector(..., location=...)"),
    Field("sustainability/avg_power_performance_clients", "amount", SiteRoundMean("client_cpu", "client_gpu"),
          call="client.training(round), on hardware with a known figure"),
    Field("sustainability/avg_power_performance_server", "amount", SiteRoundMean("server_cpu", "server_gpu"),
          call="server.aggregation(round), on hardware with a known figure", needs_server=True),
    *(Field(path, "amount", emissions(phase, grams), call=None, ours=phase not in _FEDERATEDTRUST_PHASES)
      for phase, (path, grams) in EMISSION_FIELDS.items()),
    Field("sustainability/gpu_share_clients", "share", gpu_share("client"), call=None, ours=True),
    Field("sustainability/gpu_share_server", "share", gpu_share("server"), call=None, ours=True),
    Field("sustainability/avg_gpu_power_performance_clients", "amount",
          SiteRoundMean("client_gpu"), call=None, ours=True),
    Field("sustainability/avg_gpu_power_performance_server", "amount",
          SiteRoundMean("server_gpu"), call=None, ours=True),
]
# fmt: on

# Reported, but not the value of any field.
UNSCORED = (
    # The report shows these as `dp_settings`.
    Latest("dp_noise_multiplier", "config", Amount),
    Latest("dp_clipping_norm", "config", Amount),
    Latest("dp_delta", "config", Share),
    Lowest("site_noise_multiplier", "config", Amount, key="dp_noise_multiplier", sender="site"),
    Highest("dp_sampling_rate", "config", Share),
    Highest("dp_steps", "config", Positive),
    Latest("robust_rule", "config", Text),
    Latest("robust_setting", "config", Amount),
    Quantity("local_accuracy", "evaluation", Share, sender="site"),
    # Switching it off is an incident.
    Lowest("secure_aggregation", "config", bool),
    # The figures on classes need these. The key ids differ exactly when the sites hash under different keys.
    CLASSES,
    Lowest("lowest_key_id", "dataset", ShortText, key="key_id", sender="site"),
    Highest("highest_key_id", "dataset", ShortText, key="key_id", sender="site"),
)

# By path, in the order in which a FactSheet is written: FederatedTrust's fields, then ours.
FIELDS = {field.path: field for field in sorted(_TABLE, key=lambda field: field.ours)}

_READERS = [one.quantity if isinstance(one, Spread) else one for field in _TABLE for one in field.readers]
QUANTITIES = tuple(dict.fromkeys(one for one in (*_READERS, *UNSCORED) if isinstance(one, Quantity)))
