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


def test_the_sensor_probes_of_other_platforms_exist():
    from codecarbon.core import cpu, windows_emi

    assert {cpu.is_raspberry(), windows_emi.is_emi_available()} <= {True, False}
