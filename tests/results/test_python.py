"""The five functions, on the data folder, over HTTP and on the cluster."""

import math
import sys

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import fedgauge
from fedgauge import FedgaugeError
from fedgauge.infra.http import remote
from support.batches import Run, energy, event, grid
from support.deployment import deployed
from support.environment import python, run
from support.reports import command, store
from support.sweeps import sweep, tagged

NAN = math.nan
ODD = "a/b? *[x] %2F.."
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def batches():
    sparse = tagged(ODD, {"rounds": "many"}, [None, 0.4, None, 0.6], tester="client", finish=False)
    unmetered = Run(ODD).add("standby", event("config", 1), role="server")
    return [*sweep(), *sparse, unmetered]


def everything(**where):
    frames = {"federations": fedgauge.federations(**where), "by": fedgauge.compare("s-*", "strategy", **where)}
    frames["compare"] = fedgauge.compare([ODD, "s-*-1"], **where)
    for name in (ODD, "s-FedAvg-2"):
        frames |= {f"rounds {name}": fedgauge.rounds(name, **where), f"sites {name}": fedgauge.sites(name, **where)}
    return frames


@pytest.mark.parametrize("mode", ["embedded", pytest.param("cluster", marks=pytest.mark.full)])
def test_a_service_and_its_stores_give_what_the_data_folder_does(mode, request, tmp_path, monkeypatch):
    store(batches())
    expected, report = everything(), fedgauge.report(ODD)
    env = request.getfixturevalue("cluster_env")() if mode == "cluster" else {}
    (tmp_path / "served").mkdir()
    with deployed(env, tmp_path / "served") as deployment:
        deployment.feed(batches())
        monkeypatch.setattr(remote, "TABLE_ROWS_PER_PAGE", 2)  # which gives whole pages and a part of one
        found = [(everything(url=deployment.url), fedgauge.report(ODD, url=deployment.url))]
        with pytest.raises(FedgaugeError, match="Did you mean 's-FedAvg-2'"):
            fedgauge.rounds("s-FedAvg-22", url=deployment.url)
        with pytest.raises(FedgaugeError, match="scores with its own profile"):
            fedgauge.compare("s-*", profile="thesis", url=deployment.url)
        over_http = run("compare", "s-*", "--by", "strategy", "--format", "csv", env={"FEDGAUGE_URL": deployment.url})
        assert over_http.stdout == run("compare", "s-*", "--by", "strategy", "--format", "csv").stdout
        for name, value in deployment.env.items():
            monkeypatch.setenv(name, value)
        found.append((everything(), fedgauge.report(ODD)))
    for frames, their_report in found:
        assert their_report == report
        for name, frame in frames.items():
            assert_frame_equal(frame, expected[name], check_exact=True, obj=name)


def test_federations_has_a_row_for_each_run_and_a_column_for_each_tag():
    store([*batches(), Run("unmetered").add("server", event("round_start", 1))])
    frame = fedgauge.federations().set_index("federation")
    assert frame.loc["s-FedProx-2", ["strategy", "seed", "rounds", "finished"]].tolist() == ["FedProx", "2", 3, True]
    assert frame.loc[ODD, ["tag_rounds", "rounds", "finished"]].tolist() == ["many", 4, False]
    assert frame.loc["s-FedProx-2", "emissions_g"] == pytest.approx(1200 + 9e6 * 2.24e-10 * 100)
    assert math.isnan(frame.loc["unmetered", "emissions_g"])
    assert frame.loc[ODD, "last_event_at"] == pd.Timestamp("2026-03-01T10:04:30Z")


def test_an_empty_store_gives_a_frame_with_its_columns():
    assert fedgauge.federations().query("finished and emissions_g > 0")["federation"].tolist() == []


def test_the_report_is_that_of_the_command():
    store(batches())
    assert fedgauge.report(ODD) == command("report", ODD)
    assert fedgauge.report(ODD, profile="thesis") == command("report", ODD, "--profile", "thesis")


def test_rounds_has_the_columns_of_rescore_and_each_rounds_own_results():
    store(batches())
    frame, more = fedgauge.rounds(ODD), ["accuracy", "loss", "uplink_bytes", "downlink_bytes"]
    assert_frame_equal(frame.drop(columns=more), fedgauge.rescore(ODD), check_exact=True)
    expected = {"accuracy": [NAN, 0.4, NAN, 0.6], "loss": [NAN, 0.6, NAN, 0.4], "uplink_bytes": 10**6}
    assert_frame_equal(frame[more], pd.DataFrame(expected | {"downlink_bytes": 2 * 10**6}))


def test_a_rounds_accuracy_is_never_an_older_or_an_untrained_models():
    made = Run("f")
    made.add("client", event("evaluation", 1, accuracy=0.1, initial=True))
    made.add("client", event("evaluation", 2, accuracy=0.7))
    made.add("server", event("evaluation", 3, accuracy=0.9))  # which does not count, once a client has tested
    made.add("client", event("evaluation", 4, unusable=["accuracy"]))
    store(made.batches)
    assert fedgauge.rounds("f")["accuracy"].tolist() == pytest.approx([NAN, 0.7, NAN, NAN], nan_ok=True)
    assert fedgauge.compare("f").loc[0, ["accuracy", "best_accuracy"]].tolist() == pytest.approx(
        [NAN, 0.7], nan_ok=True
    )


def test_a_variants_rounds_are_those_that_rescore_gave():
    store(batches())
    saved = fedgauge.rescore("s-FedAvg-2", move={"all": 10}, rounds=(2, 2), save="green")
    frame = fedgauge.rounds("s-FedAvg-2@green")
    assert_frame_equal(frame[saved.columns], saved.assign(federation="s-FedAvg-2@green"))
    assert frame["accuracy"].tolist() == [0.8]
    with pytest.raises(FedgaugeError, match="is a variant"):
        fedgauge.sites("s-FedAvg-2@green")


def test_sites_has_every_node_however_many_and_adds_up_to_the_report():
    made = Run("f")
    made.round(1, clients=1200)
    made.add("client-7", grid(1), energy(1, 10.0), name="Seventh")
    store(made.batches)
    frame = fedgauge.sites("f")
    assert frame["role"].value_counts().to_dict() == {"client": 1200, "server": 1}
    assert frame.loc[0, ["site", "node", "region", "uplink_bytes"]].tolist() == [
        "Seventh",
        "client-7",
        "CH",
        22_920_000,
    ]
    assert frame["total_g"].sum() == pytest.approx(fedgauge.report("f")["emissions_g"]["total"], rel=1e-12)


@pytest.mark.parametrize("order", [1, -1])
def test_sites_has_a_server_that_measures_nothing_but_not_the_operator_who_ends_the_run(order):
    made = Run("f")
    made.add("client", grid(1), energy(1, 10.0))
    made.add("server", event("round_start", 1), name="Old name")
    made.add("server", event("round_start", 2), name="Hub")
    made.add("server", event("evaluation", 3, accuracy=0.9))
    store(made.batches[::order])
    run("finish", "f")
    frame = fedgauge.sites("f")
    assert frame[["site", "role", "total_kwh"]].to_numpy().tolist() == [["client", "client", 10], ["Hub", "server", 0]]


def test_a_run_with_nothing_valid_has_empty_tables():
    store([Run("f").add("client", energy(1, "lots"))])
    assert (len(fedgauge.rounds("f")), len(fedgauge.sites("f"))) == (0, 0)
    assert fedgauge.compare("f", plot="empty.svg")["emissions_g"].isna().all()


@pytest.mark.parametrize("function", [fedgauge.rounds, fedgauge.sites, fedgauge.compare])
def test_a_runs_caveats_come_with_its_figures(function):
    store([*tagged("f", {}), Run("f").add("other", event("caveat", 1, text="The meter was off.", whole_run=True))])
    with pytest.warns(UserWarning, match="f: .*The meter was off") as issued:
        frame = function("f")
    assert [str(one.message) for one in issued] == frame.attrs["warnings"]
    assert {one.filename for one in issued} == {__file__}


def test_another_data_folder_can_be_named_and_a_mistyped_one_is_not_made(data_dir, tmp_path, monkeypatch):
    store(batches())
    monkeypatch.setenv("FEDGAUGE_DATA_DIR", str(tmp_path / "other"))
    assert len(fedgauge.federations(data_dir=data_dir)) == 6
    with pytest.raises(FedgaugeError, match="there is no folder"):
        fedgauge.federations(data_dir=tmp_path / "dta")
    assert not (tmp_path / "dta").exists()


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: fedgauge.rounds(["f"]), "named by a string"),
        (lambda: fedgauge.compare([]), "Name the runs"),
        (lambda: fedgauge.compare("s-*", accuracy=90), "accuracy is a share from 0 to 1"),
    ],
)
def test_a_wrong_argument_is_named(call, said):
    with pytest.raises(FedgaugeError, match=said):
        call()


def test_importing_the_package_loads_none_of_this():
    code = "import sys; before = set(sys.modules); import fedgauge; assert 'rounds' in dir(fedgauge)"
    loaded = python(f"{code}; print(*set(sys.modules) - before)").stdout.split()
    assert {name.partition(".")[0] for name in loaded if name != "fedgauge"} <= sys.stdlib_module_names
