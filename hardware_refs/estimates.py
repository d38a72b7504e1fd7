"""Mark per watt from specifications: linear models of its logarithm, fitted by scripts/fit_estimates.py."""

import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from fedgauge.hardware_refs.specs import CpuSpec, GpuSpec, cpu_spec, gpu_spec
from fedgauge.model.values import ProcessorKind

COEFFICIENTS_FILE = Path(__file__).with_name("coefficients.json")
_STRAIGHT_FROM_TFLOPS = 20


def terms(spec: CpuSpec | GpuSpec) -> tuple[str, dict[str, float]]:
    """The name of the model that uses all that is known of a part, and that model's inputs."""
    if isinstance(spec, GpuSpec):
        speed = math.log(spec.fp32_gflops / 1000)
        # The mark levels off, since fast cards wait for the CPU. The curve ends in a line, so it never turns down.
        bend = speed**2 - max(0.0, speed - math.log(_STRAIGHT_FROM_TFLOPS)) ** 2
        return "gpu", {"gpu": 1, "log_tflops": speed, "bend": bend, "log_watts": math.log(spec.tdp_watts)}
    # In desktop and laptop parts, the tier says more than a count of unequal cores does.
    group = "desktop" if spec.family.startswith(("core", "ryzen")) else "server"
    sizes = {"watts": spec.tdp_watts, "cores": spec.cores if group == "server" else None}
    known = {name: size for name, size in sizes.items() if size}
    inputs = {spec.family: 1.0, "years_since_2020": spec.year - 2020}
    return "_".join([group, *known]), inputs | {f"log_{name}": math.log(size) for name, size in known.items()}


def predict(coefficients: Mapping[str, float], inputs: Mapping[str, float]) -> float | None:
    """A model's mark per watt for these inputs, or None if it has no coefficient for one of them."""
    if not inputs.keys() <= coefficients.keys():
        return None
    return math.exp(sum(coefficients[name] * value for name, value in inputs.items()))


def estimate(kind: ProcessorKind, name: str) -> float | None:
    """Estimate a processor's mark per watt from its name, or None if the name gives too little to go on.

    The figure has three digits, so that every platform agrees.
    """
    spec = cpu_spec(name) if kind == "cpu" else gpu_spec(name)
    if spec is None:
        return None
    model, inputs = terms(spec)
    figure = predict(_coefficients().get(model, {}), inputs)
    return figure and float(f"{figure:.3g}")


@cache
def _coefficients() -> dict[str, dict[str, float]]:
    return dict(json.loads(COEFFICIENTS_FILE.read_bytes()))
