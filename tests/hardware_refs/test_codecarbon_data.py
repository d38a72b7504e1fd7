from inspect import unwrap
from types import SimpleNamespace
from unittest.mock import create_autospec

import pytest

from fedgauge.hardware_refs import codecarbon_data


def test_codecarbons_internals_are_where_we_expect():
    countries, watts = codecarbon_data.country_g_per_kwh(), codecarbon_data.cpu_tdp_watts()
    assert len(countries) > 200
    assert countries["CHE"] < 100 < 500 < countries["ZAF"]
    assert len(watts) > 4000
    assert watts["Intel Core i7-8650U"] == 15
    name, sockets = codecarbon_data.detect_cpu()
    assert name
    assert sockets >= 1


def test_states_are_in_grams_whatever_unit_their_table_has():
    states = codecarbon_data.subdivision_g_per_kwh()
    assert states["CA-QC"] < states["SE-SE3"] < 100 < states["US-CA"] < 250 < states["CN-BJ"] < states["US-WV"] < 1000
    assert codecarbon_data.google_cloud_regions()["europe-west6"][0] == "CHE"


@pytest.mark.parametrize(
    ("platform", "has_vcgencmd", "windows_meter", "raspberry_pi_5", "expected"),
    [
        ("win32", False, True, False, True),
        ("win32", False, False, True, False),
        ("linux", True, False, True, True),
        ("linux", True, True, False, False),
        ("linux", False, True, True, False),
    ],
)
def test_each_platform_asks_its_own_sensor_probe(
    monkeypatch, platform, has_vcgencmd, windows_meter, raspberry_pi_5, expected
):
    """The stand-ins need CodeCarbon's names and signatures to hold."""
    from codecarbon.core import cpu, windows_emi

    for module, name, answer in (
        (windows_emi, "is_emi_available", windows_meter),
        (cpu, "is_raspberry", raspberry_pi_5),
    ):
        monkeypatch.setattr(module, name, create_autospec(unwrap(getattr(module, name)), return_value=answer))
    monkeypatch.setattr(codecarbon_data, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(codecarbon_data, "Path", lambda _: SimpleNamespace(exists=lambda: has_vcgencmd))
    assert codecarbon_data.has_cpu_sensor() is expected
