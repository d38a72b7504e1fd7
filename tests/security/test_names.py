"""Every name that is accepted comes back unchanged from real InfluxDB and real Prometheus."""

import string
import sys
from contextlib import closing
from random import Random

from fedgauge.model.values import is_name
from support.batches import Run, energy, grid
from support.deployment import deployed, settings_from
from support.environment import eventually
from support.prometheus import scraping

MARKS = string.punctuation.replace("\\", "") + " \xa0\u2028\u202e\ufeff\ufffd\U0001f30d"
NAMES = {
    *(f"{mark}a{mark}" for mark in MARKS),
    *("".join(Random(seed).choices(MARKS, k=12)) for seed in range(6)),
    *(" ", "''", '""', "..", "time", "/.*/", "a' OR '1'='1", "a b=1 1", 'a"} 1', "a/report", "a@b", "🌍" * 128),
}


def test_only_backslashes_controls_and_halves_of_a_character_are_refused():
    refused = [
        code for code in (*range(0x3000), *range(0xD7F0, 0xE010), sys.maxunicode) if not is_name(f"a{chr(code)}")
    ]
    assert refused == [*range(32), ord("\\"), *range(0x7F, 0xA0), *range(0xD800, 0xE000)]


def test_awkward_names_round_trip_and_never_meet(cluster_env, tmp_path):
    from fedgauge.infra.influx.client import Influx

    # A figure of its own for each name shows a query that matched another name too.
    kwh = {name: float(number) for number, name in enumerate(sorted(NAMES), 1)}
    batches = [Run(name).add(name, grid(1, 10, name), energy(1, kwh[name]), name=name, stream=name) for name in kwh]
    with (
        deployed(cluster_env(), tmp_path) as cluster,
        closing(Influx(settings_from(cluster.env))) as influx,
        # A scrape may last only as long as its interval.
        scraping(cluster.url, tmp_path, **{"global": {"scrape_interval": "8s"}}) as query,
    ):
        cluster.feed(batches)
        for measurement, tag in (("round", "federation"), ("region", "region")):
            assert {
                value for _, value in influx.query(f'SHOW TAG VALUES FROM "{measurement}" WITH KEY = "{tag}"')
            } == NAMES
        for name in kwh:
            report = cluster.get(name, "report")
            found = (report["federation"], report["sites"][0]["name"], report["energy_kwh"]["total"])
            assert found == (name, name, kwh[name])

        def scraped():
            samples = query('fedgauge_emissions_grams{scope="cumulative",phase="training"}') or []
            return len(samples) >= len(kwh) and {one["metric"]["federation"]: float(one["value"][1]) for one in samples}

        assert eventually(scraped) == {name: 10 * amount for name, amount in kwh.items()}
