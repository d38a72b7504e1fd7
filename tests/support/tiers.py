"""The pytest plug-in that keeps the two tiers apart.

`make test` runs the tests without the marker `full`. Such a test fails if it asks for anything that a plain clone
lacks, even on a machine that has it, and it may not skip. In CI no test may skip.
"""

import os

import pytest

# A test is marked if it depends on one of these, as all that use Kafka and InfluxDB do.
FULL_FIXTURES = {"browser", "cluster_installed"}

# The files that take longest in either tier. They start first, or one of them would end the run on a single core.
LONGEST_FIRST = [
    "frameworks/test_flower.py",
    "frameworks/test_flower_simulation.py",
    "faults/test_faults.py",
    "faults/test_cluster_trials.py",
    "frameworks/test_examples.py",
    "infra/test_cluster.py",
    "infra/test_health.py",
    "dashboards/test_grafana_panels.py",
    "dashboards/test_page_at_size.py",
    "dashboards/test_page.py",
    "frameworks/test_flare.py",
    "security/test_secured_servers.py",
    "faults/test_outages.py",
    "faults/test_backups.py",
    "cli/test_demo.py",
    "collectors/test_probes.py",
    "scoring/test_rescoring.py",
    "collectors/test_faults.py",
    "stream_processor/test_invariants.py",
    "collectors/test_measuring.py",
    "security/test_fuzzing.py",
]

_running = None


def in_quick_tier():
    return _running is not None and not _running.get_closest_marker("full")


def full_tier_only(what):
    """Fails the running test unless it is marked `full`."""
    if in_quick_tier():
        pytest.fail(f"This test needs {what}, which `make test` does not provide. Mark it @pytest.mark.full.")


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if FULL_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.full)
    places = {f"tests/{name}": place for place, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.nodeid.partition("::")[0], len(places)))


@pytest.hookimpl(optionalhook=True, tryfirst=True)  # before the default of pytest-xdist
def pytest_xdist_auto_num_workers():
    """One more than the cores, since many tests wait. Each may start a Kafka of its own, hence the limit."""
    return min(os.cpu_count() + 1, 6)


@pytest.hookimpl(tryfirst=True)  # before the fixtures
def pytest_runtest_setup(item):
    global _running
    _running = item


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if os.environ.get("CI") or not item.get_closest_marker("full"):
        _refuse_skip(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    _refuse_skip(report)  # a module that skips as a whole would do so in both tiers
    return report


def _refuse_skip(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]}\nOnly a test marked `full` may skip, and none in CI."
