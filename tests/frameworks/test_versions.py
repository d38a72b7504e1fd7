import sys
import tomllib
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import fedgauge
from fedgauge.collectors.frameworks.versions import require
from support.environment import ROOT

ENTRIES = {
    "flwr": [fedgauge.FlowerMod, lambda: fedgauge.flower_strategy(object(), "mnist")],
    "nvflare": [lambda: fedgauge.flare_job(object(), "mnist"), lambda: fedgauge.FlareClient],
}


@pytest.mark.parametrize(
    ("module", "version", "message"),
    [
        ("flwr", "1.9.0", r"Flower 1\.9\.0 is installed.*from 1\.\d+ and below 2\.0.*\.\[flower\]"),
        ("flwr", "2.0.0rc1", "Flower 2.0.0rc1 is installed"),
        ("flwr", "unknown", "Flower unknown is installed"),
        ("flwr", None, "Flower is not installed"),
        ("nvflare", "2.4.1", r"FLARE 2\.4\.1 is installed.*from 2\.9 and below 3\.0.*\.\[flare\]"),
        ("nvflare", None, "FLARE is not installed"),
    ],
)
def test_an_unsupported_release_is_named_with_the_fix(monkeypatch, module, version, message):
    monkeypatch.setitem(sys.modules, module, version and SimpleNamespace(__version__=version))
    for entry in ENTRIES[module]:
        with pytest.raises(fedgauge.SettingsError, match=message):
            entry()


@pytest.mark.parametrize("extra", ["flower", "flare"])
def test_the_example_is_tested_on_the_oldest_release_that_its_extra_allows(extra):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    (framework,) = (one for one in map(Requirement, extras[extra]) if one.name in ("flwr", "nvflare"))
    (oldest,) = (bound.version for bound in framework.specifier if bound.operator == ">=")
    assert f"{framework.name}=={oldest}.0" in (ROOT / "examples" / extra / "constraints.txt").read_text().split()


def test_releases_compare_as_numbers(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvflare", SimpleNamespace(__version__="2.10.0+local"))
    assert require("nvflare") is None
