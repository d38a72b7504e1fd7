"""The built-in evaluator and its webhook, on a clock that the tests turn."""

import json
import math

import pytest
from pydantic import SecretStr

from fedgauge import SettingsError
from fedgauge.errors import UnavailableError
from fedgauge.infra.alerting import webhook
from fedgauge.infra.alerting.alerts import AlertEvaluator
from fedgauge.scoring.alerts.health import HealthCheck
from fedgauge.scoring.alerts.rules import alert_rules
from fedgauge.settings import load_settings
from support.batches import Run, energy, event, grid
from support.memory import DEFAULT, V1, Memory
from support.mock_server import answering, serving
from support.troubled import Troubled


class Watched:
    """Every step makes its evaluator anew, and with `restarts` its health check too, as after a restart."""

    def __init__(self, federation="mnist", restarts=True, profile=DEFAULT, **settings):
        self.run, self.settings = Run(federation), load_settings(**settings)
        self.memory = Memory(profile, budget_of=self.settings.budget_of)
        self._restarts, self._check = restarts, None
        self.now, self.number, self._fed = 10_000.0, 0, 0

    @property
    def evaluator(self):
        return AlertEvaluator(self.settings.data_dir, "default", alert_rules(self.settings), notify=True)

    def step(self, seconds=1):
        """Take in what has been added to the run, and return the summary of each firing alert."""
        self.memory.feed(self.run.batches[self._fed :], self.now)
        self._fed, self.now = len(self.run.batches), self.now + seconds
        self.evaluated(self.evaluator).save()
        return {alert["name"]: alert["summary"] for alert in self.evaluator.alerts() if alert["state"] == "firing"}

    def evaluated(self, evaluator, later=0):
        now = self.now + later
        if self._restarts or self._check is None:
            self._check = HealthCheck(
                self.memory, self.memory.scorer.profile.name, self.settings, self.memory.scorer.watcher
            )
        evaluator.evaluate(self._check.of_all(now), now)
        return evaluator

    def rounds(self, count, selected=(), **how):
        for self.number in range(self.number + 1, self.number + 1 + count):  # noqa: B020
            self.run.add("server", event("round_start", self.number, selected=list(selected)))
            self.run.round(self.number, **how)
            self.run.add("server", event("round_end", self.number))
        return self.step()

    def notices(self):
        rows = self.evaluator.database.query("SELECT alert FROM notices ORDER BY id")
        return [(alert["name"], alert["state"]) for (row,) in rows for alert in [json.loads(row)]]


@pytest.mark.parametrize(
    ("profile", "counts", "fall"),
    [(DEFAULT, [0, 0, 2, 2, 2, 3, 3, 3, 3, 3], "0.67 to 0.61"), (V1, [0, 0, 2, 2, 2, 2, 3, 3, 3, 3], "0.76 to 0.33")],
    ids=["default", "default-v1"],
)
def test_a_move_to_a_dirty_grid_fires_within_ten_rounds_and_resolves_on_the_way_back(profile, counts, fall):
    watched = Watched(profile=profile)
    assert watched.rounds(200, g_per_kwh=33) == {}
    before = watched.memory.last_score().cumulative.pillars["sustainability"]

    firing = [watched.rounds(1, g_per_kwh=709) for _ in range(10)]
    assert [len(alerts) for alerts in firing] == counts
    assert firing[-1]["sustainability_dropped"] == (
        f"mnist: sustainability fell from {fall} by round 210, mostly in energy_source; "
        "the clients' grids average 709 g/kWh."
    )
    assert watched.memory.last_score().cumulative.pillars["sustainability"] > before - 0.03

    assert [watched.rounds(1, g_per_kwh=33) for _ in range(10)][-1] == {}
    assert sorted(watched.notices()) == [
        (name, state)
        for name in ("grid_dirtier", "sustainability_dropped", "sustainability_low")
        for state in ("firing", "resolved")
    ]


@pytest.mark.parametrize("restarts", [True, False])
@pytest.mark.parametrize("accepted", ["cost-31", "sustainability_dropped"])
@pytest.mark.parametrize(
    ("profile", "fall"), [(DEFAULT, "0.71 to 0."), (V1, "0.77 to 0.33")], ids=["default", "default-v1"]
)
def test_a_lasting_drop_stays_until_it_is_accepted(accepted, restarts, profile, fall):
    watched = Watched(restarts=restarts, profile=profile, alerts_off=["sustainability_low"])
    watched.rounds(30, g_per_kwh=33)
    for _ in range(3):
        firing = watched.rounds(100, g_per_kwh=709)
        assert firing.keys() == {"grid_dirtier", "sustainability_dropped"}
        assert f"fell from {fall}" in firing["sustainability_dropped"]
    watched.run.add("server", event("accept", 330, incident=accepted))
    left = set() if accepted == "cost-31" else {"grid_dirtier"}
    assert watched.step().keys() == watched.rounds(50, g_per_kwh=709).keys() == left


def test_a_grids_daily_cycle_is_no_drop_in_sustainability():
    watched = Watched(alerts_off=["sustainability_low"])
    for hour in range(48):
        assert watched.rounds(10, g_per_kwh=300 + 200 * math.cos(hour * math.tau / 24)) == {}


def test_each_incident_has_an_alert_and_a_notice_of_its_own_and_advice_has_none():
    watched = Watched()
    watched.run = (federation := Troubled()).run

    def firing():
        watched.step()
        return {alert["incident"] for alert in watched.evaluator.alerts() if alert["state"] == "firing"}

    federation.rounds(20).rounds(10, a={"kwh": 4}, d={"g_per_kwh": 100})
    assert firing() == {"cost-21"}
    assert (
        "mnist: In round 21 (2026-03-01T10:21:00Z), energy of computing per round at a" in watched.step()["energy_rose"]
    )
    federation.rounds(10, a={"kwh": 4}, b={"kwh": 4}, c={"bytes": 10})
    assert firing() == {"cost-21", "cost-31"}
    federation.rounds(5)
    assert firing() == set()
    assert watched.notices() == [("energy_rose", "firing")] * 2 + [("energy_rose", "resolved")] * 2
    assert len(watched.evaluator.alerts()) == 1


def test_the_silence_of_clients_that_have_no_server_to_finish_them_is_not_critical():
    watched = Watched()
    for number in range(1, 4):
        watched.run.add("hospital-a", grid(number), energy(number))
    assert "fedgauge finish" in watched.step(1200)["federation_silent"]
    assert [alert["severity"] for alert in watched.evaluator.alerts()] == ["warning"]
    watched.run.add("hospital-a", event("config", 3, rounds=10))
    watched.step(1200)
    assert [(alert["name"], alert["severity"]) for alert in watched.evaluator.alerts()] == [
        ("federation_silent", "critical")
    ]


def test_a_score_that_hovers_at_its_threshold_does_not_flap():
    watched, scores = (
        Watched(
            profile=V1,
        ),
        [],
    )
    for g_per_kwh in (460, 440) * 3:
        watched.rounds(10, g_per_kwh=g_per_kwh)
        scores.append(watched.memory.last_score().window.pillars["sustainability"])
    assert [score < 0.5 for score in scores] == [True, False] * 3
    assert watched.notices() == [("sustainability_low", "firing")]


def test_a_newcomer_is_not_woken_for_missing_evidence_but_is_for_bad():
    watched = Watched(alert_trust_below=0.65)
    assert watched.rounds(15) == {}
    assert watched.memory.last_score().window.trust_score < 0.2

    watched.run.add("server", event("config", 1, differential_privacy=False, secure_aggregation=False))
    watched.run.add("server", event("evaluation", 15, accuracy=0.0))
    assert "trust is at most 0.60 in round 15, weakest in privacy" in watched.step()["trust_low"]


@pytest.mark.parametrize("failed", [["a", "b"], []], ids=["named as failed", "not heard from"])
def test_trust_is_low_once_every_client_is_known_to_have_failed(failed):
    watched = Watched()
    watched.run.add("server", event("round_start", 1, selected=["a", "b"]), event("round_end", 1, failed=failed))
    assert ("trust_low" in watched.step()) == bool(failed)


def test_sites_that_stop_reporting_are_no_drop_in_sustainability_and_a_vast_rise_in_energy_is():
    watched = Watched(alerts_off=["site_silent", "dropouts_rose", "energy_rose", "emissions_rose"])
    nodes = [f"client-{number}" for number in range(4)]
    watched.rounds(30, selected=nodes, clients=4)
    before = watched.memory.last_score().window.pillars["sustainability"]
    assert watched.rounds(10, selected=nodes, clients=2) == {}
    assert watched.memory.last_score().window.pillars["sustainability"] < before - 0.2

    watched.rounds(10, selected=nodes, clients=4)
    watched.run.add("client-0", grid(50), energy(50, 10.0))
    assert "mostly in emissions" in watched.step()["sustainability_dropped"]


def test_thresholds_are_settings_and_an_alert_can_be_switched_off():
    firing = Watched(alert_trust_below=0.99, alerts_off=["sustainability_low"]).rounds(2, g_per_kwh=709)
    assert list(firing) == ["trust_low"]
    assert "weakest in" in firing["trust_low"]
    with pytest.raises(SettingsError, match="Did you mean 'trust_low'"):
        Watched(alerts_off=["trust_lo"]).step()


def test_a_budget_is_forecast_to_be_spent_before_it_is():
    watched = Watched(budget_g=1e9, budgets_g={"mnist": 10})
    watched.run.add("server", event("config", 1, rounds=100))
    assert watched.rounds(2) == {"budget_forecast": "mnist: 67.52 g forecast by round 100, of a budget of 10 g."}
    assert watched.rounds(13).keys() == {"budget_forecast", "budget_spent"}


def test_a_budget_that_is_raised_after_its_overspending_was_accepted_is_watched_again():
    watched = Watched(budget_g=1)
    assert "budget_spent" in watched.rounds(3)
    watched.run.add("server", event("accept", 3, incident="budget-2"))
    assert watched.rounds(10) == {}
    watched.settings = load_settings(budget_g=5)
    assert "of a budget of 5 g" in watched.step()["budget_spent"]


def test_silence_fires_and_resolves():
    watched = Watched()
    watched.rounds(2)
    assert watched.step(800) == {}
    assert watched.step(400) == {"federation_silent": "mnist: nothing has arrived for 20 minutes."}
    assert watched.rounds(1) == {}


@pytest.mark.parametrize("ending", ["finish", "last planned round"])
def test_a_finished_federation_raises_nothing_but_a_spent_budget_until_that_is_accepted(ending):
    watched = Watched(budget_g=0.001)
    assert watched.rounds(3, g_per_kwh=709).keys() == {"sustainability_low", "budget_spent"}
    watched.run.add("server", event("finish", 3) if ending == "finish" else event("config", 3, rounds=3))
    assert watched.step(10**6).keys() == {"budget_spent"}
    watched.run.add("server", event("accept", 3, incident="budget-1"))
    assert watched.step() == {}
    assert [(one["id"], one["accepted"]) for one in watched.memory.incidents()] == [("budget-1", True)]


@pytest.mark.parametrize("selected", [("client-0", "client-1"), ()])
def test_a_site_is_silent_after_three_rounds_that_expected_it(selected):
    watched = Watched()
    watched.rounds(5, selected, clients=2)
    assert watched.rounds(2, selected, clients=1) == {}
    assert watched.rounds(1, selected, clients=1) == {
        "site_silent": "mnist: 1 site stopped reporting: client-1 (last in round 5)."
    }
    assert watched.rounds(1, selected, clients=2) == {}


def test_a_site_that_is_not_selected_is_not_silent():
    watched = Watched()
    watched.rounds(5, ("client-0", "client-1"), clients=2)
    assert watched.rounds(20, ("client-0",), clients=1) == {}


def test_lost_telemetry_fires_unless_the_gap_is_soon_filled_and_is_forgotten_in_time():
    watched = Watched(alert_silent_seconds=10**6)

    def lose_one():
        lost = watched.run.add("a", grid(1), energy(1))
        watched.run.batches.pop()
        watched.run.add("a", grid(1), energy(1))
        assert watched.step() == watched.step(30) == {}
        return lost

    watched.run.batches.append(lose_one())
    assert watched.step(100) == {}
    lose_one()
    assert "1 missing" in watched.step(40)["telemetry_lost"]
    assert watched.step(3600) == {}


def test_evidence_that_stops_coming_is_a_fall_in_coverage():
    watched = Watched(alerts_off=["sustainability_low"])
    watched.rounds(20)
    for number in range(21, 33):
        watched.run.add("client-0", energy(number, samples=100, local_steps=1))
    assert "coverage fell from" in watched.step()["coverage_dropped"]
    for number in range(33, 250):
        watched.run.add("client-0", energy(number, samples=100, local_steps=1))
    assert "coverage_dropped" in watched.step()


def test_changes_that_wait_to_be_saved_are_all_stored_and_notified_as_they_were_shown():
    watched = Watched()
    watched.rounds(2)
    evaluator = watched.evaluator
    (fired,) = watched.evaluated(evaluator, later=1000).alerts()
    assert watched.evaluated(evaluator, later=1005).alerts()[0]["since"] == fired["since"]
    watched.memory.feed(watched.run.round(3), watched.now + 1010)
    (resolved,) = watched.evaluated(evaluator, later=1010).alerts()
    assert (watched.evaluator.alerts(), watched.notices()) == ([], [])

    evaluator.save()
    evaluator.save()
    assert watched.evaluator.alerts() == evaluator.alerts() == [resolved]
    assert watched.notices() == [("federation_silent", "firing"), ("federation_silent", "resolved")]


def test_two_services_on_one_folder_make_one_notice():
    watched = Watched()
    watched.rounds(2)
    first, second = (watched.evaluated(watched.evaluator, later) for later in (1000, 1005))
    first.save()
    second.save()
    assert watched.notices() == [("federation_silent", "firing")]
    assert second.alerts() == first.alerts()


def test_a_change_that_could_not_be_saved_is_saved_later():
    watched = Watched()
    watched.rounds(2)
    evaluator = watched.evaluated(watched.evaluator, later=1000)
    evaluator.database.query("PRAGMA query_only = ON")
    with pytest.raises(UnavailableError, match="readonly"):
        evaluator.save()
    evaluator.database.query("PRAGMA query_only = OFF")
    evaluator.save()
    assert watched.notices() == [("federation_silent", "firing")]


def test_notices_are_retried_in_order_and_sent_once(caplog):
    watched = Watched("<!channel> & co")
    watched.rounds(1, g_per_kwh=709)
    watched.rounds(9, g_per_kwh=20)
    statuses = iter([503, 429, 200, 200])

    with serving(lambda request: (next(statuses), b"ok", ())) as (url, requests):
        for later in (0, 1, 2, 6, 1000):
            webhook.deliver(watched.evaluator.database, SecretStr(f"{url}/secret-path"), watched.now + later)

    bodies = [json.loads(request.body) for request in requests]
    assert [body["state"] for body in bodies] == ["firing"] * 3 + ["resolved"]
    assert bodies[0]["text"].startswith("[FIRING] sustainability_low: &lt;!channel&gt; &amp; co: sustainability is")
    assert bodies[0]["federation"] == "<!channel> & co"
    assert ("503" in caplog.text, "secret-path" in caplog.text) == (True, False)


def test_a_notice_that_the_receiver_will_never_take_does_not_block_the_next():
    watched = Watched()
    watched.rounds(1, g_per_kwh=709)
    watched.rounds(9, g_per_kwh=20)
    with answering(400) as (url, requests):
        webhook.deliver(watched.evaluator.database, SecretStr(url), watched.now)
    assert (len(requests), watched.notices()) == (2, [])
