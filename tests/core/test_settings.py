from pathlib import Path

import pytest

from fedgauge import SettingsError
from fedgauge.settings import load_settings


def test_arguments_win_over_variables_and_variables_over_the_file(monkeypatch):
    Path("fedgauge.toml").write_text('node = "file"\ncpu = "file"\nprofile = "file"')
    monkeypatch.setenv("FEDGAUGE_NODE", "variable")
    monkeypatch.setenv("FEDGAUGE_CPU", "variable")
    monkeypatch.setenv("FEDGAUGE_PROFILE", "")

    settings = load_settings(node="argument", cpu=None)
    assert (settings.node, settings.cpu, settings.profile) == ("argument", "variable", "file")


def test_a_place_does_not_inherit_the_intensity_of_another(monkeypatch):
    monkeypatch.setenv("FEDGAUGE_G_PER_KWH", "30")
    assert load_settings().g_per_kwh == 30
    assert load_settings(location="ZA").g_per_kwh is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_may_be_saved_by_windows(encoding):
    Path("fedgauge.toml").write_text('node = "Zürich"\r\n', encoding=encoding)
    assert load_settings().node == "Zürich"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('locaton = "CH"', r"locaton in .*fedgauge.toml is not a setting. Did you mean 'location'\?"),
        ("window_rounds = 0", r"window_rounds in .*fedgauge.toml: .*greater than or equal to 1 \(got 0\)"),
        ("location = CH", r"fedgauge.toml: not valid TOML: .*line 1"),
    ],
)
def test_a_mistake_in_the_file_is_named(content, expected):
    Path("fedgauge.toml").write_text(content)
    with pytest.raises(SettingsError, match=expected):
        load_settings()


@pytest.mark.parametrize(
    "url", ["localhost:8750", "kafka://broker", "ftp://x", "http://", "http://x:port", "http://a b"]
)
def test_a_wrong_address_names_its_variable(monkeypatch, url):
    monkeypatch.setenv("FEDGAUGE_URL", url)
    with pytest.raises(SettingsError, match=r"^FEDGAUGE_URL: "):
        load_settings()


@pytest.mark.parametrize(
    "setting", [{"key": "hunter2"}, {"token": "hunter2\n"}, {"url": "http://me:hunter2@x"}, {"write_tokens": "hunter2"}]
)
def test_a_secret_never_shows_in_an_error(setting):
    with pytest.raises(SettingsError) as caught:
        load_settings(**setting)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("name", ["url", "influx_url", "grid_url", "grafana_url"])
@pytest.mark.parametrize(
    "url",
    ["http://Host", "HTTPS://host:443/a/../b", "http://my_host.1:8750", "http://[::1]:80", "http://[fe80::1%25eth0]"],
)
def test_an_address_is_stored_as_it_was_written(name, url):
    assert getattr(load_settings(**{name: url}), name) == url


@pytest.mark.parametrize("name", ["url", "alert_webhook"])
@pytest.mark.parametrize(
    "url",
    ["http:/x", "http:///x", "http://:80", "http://x:0", "http://x:65536", "http://[x]", "http://x\t", "http://@x"],
)
def test_an_address_that_a_browser_might_repair_is_refused(name, url):
    with pytest.raises(SettingsError, match=f"^{name}: (write it as|leave credentials)"):
        load_settings(**{name: url})


def test_only_a_webhook_may_have_a_query():
    address = "https://host/hook?key=hunter2&from=me@host"
    assert load_settings(alert_webhook=address).alert_webhook.get_secret_value() == address
    with pytest.raises(SettingsError, match=r"^url: write it as [^?]*$"):
        load_settings(url="https://host/?key=hunter2")
