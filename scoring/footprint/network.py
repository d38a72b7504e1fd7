"""The named network models: published figures for the energy of sending a byte."""

import math
from typing import NamedTuple

from fedgauge.errors import InputError, suggestion
from fedgauge.model.phases import COMPUTE_PHASES, DIRECTIONS
from fedgauge.model.sums import Sums
from fedgauge.model.units import KWH_PER_BYTE
from fedgauge.text import brief

_ONE_BYTE = "the one-byte model, as in the Green Web Foundation's CO2.js"


class NetworkModel(NamedTuple):
    """One figure for the network, and where it comes from."""

    name: str
    kwh_per_byte: float
    source: str


# In ascending order.
NETWORK_MODELS = (
    NetworkModel("data-centre", 1e-12, "between data centres, by Cloud Carbon Footprint's methodology"),
    NetworkModel("medical-imaging", 1e-11, "federated medical imaging, by Tapp et al. (arXiv:2602.00343)"),
    NetworkModel("swd4", 5.9e-11, "the network in use, by the Sustainable Web Design model, version 4"),
    NetworkModel("fixed-line-2015", 6e-11, "fixed lines in 2015, by Aslan et al. (doi:10.1111/jiec.12630)"),
    NetworkModel("wifi", 1.52e-10, f"Wi-Fi in {_ONE_BYTE}"),
    NetworkModel("default", KWH_PER_BYTE, "FederatedTrust's figure (Zumtaugwald 2023)"),
    NetworkModel("wired", 4.29e-10, f"wired networks in {_ONE_BYTE}"),
    NetworkModel("mobile", 8.84e-10, f"4G in {_ONE_BYTE}"),
)


def network_model(name: str) -> NetworkModel:
    """The model of a name. Raises InputError, with the choices."""
    known = {model.name: model for model in NETWORK_MODELS}
    if (model := known.get(name.strip().casefold())) is None:
        hint = suggestion(name, known)
        raise InputError(f"No network model is named {brief(name)}.{hint} The models are {', '.join(known)}.")
    return model


def model_at(kwh_per_byte: float) -> NetworkModel:
    """The model that has this figure, or else one that stands for the service's own setting."""
    same = (model for model in NETWORK_MODELS if math.isclose(model.kwh_per_byte, kwh_per_byte, rel_tol=1e-9))
    return next(same, NetworkModel("own", kwh_per_byte, "the setting kwh_per_byte, as the run was counted"))


class Split(NamedTuple):
    """Grams or kWh, with communication kept apart so that another network model can be applied to it."""

    computing: float = 0.0
    communication: float = 0.0

    @classmethod
    def of(cls, sums: Sums, unit: str) -> "Split":
        """The energy (`kwh`) or the emissions (`g`) in some sums."""
        return cls(*(sum([sums.get(f"{one}_{unit}", 0.0) for one in part]) for part in (COMPUTE_PHASES, DIRECTIONS)))

    def plus(self, other: "Split", share: float = 1.0) -> "Split":
        """This with another added, or a share of it."""
        return Split(self.computing + share * other.computing, self.communication + share * other.communication)

    def total(self, network_scale: float = 1.0) -> float:
        """Both together, if a byte takes `network_scale` times the energy that it was counted at."""
        return self.computing + network_scale * self.communication
