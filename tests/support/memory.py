"""The pure middle of the pipeline, run on dictionaries."""

from collections import defaultdict
from itertools import chain

from fedgauge.model.events import parse_batch
from fedgauge.model.readings import Reading
from fedgauge.model.rows import FederationRow, PackedRow, PartRow, RejectedRow, RoundRow
from fedgauge.model.site_round import SiteRound
from fedgauge.scoring.incidents.watcher import Watcher
from fedgauge.scoring.profile_files import load_profile
from fedgauge.scoring.scoreboard import Scoreboard
from fedgauge.scoring.scorer import Scorer
from fedgauge.stream_processor.commit import first_changed
from fedgauge.stream_processor.process import process
from support.batches import payload

DEFAULT, V1 = load_profile("default"), load_profile("default-v1")


class DictStore(dict):
    set = dict.__setitem__

    def delete(self, key):
        self.pop(key, None)


class Memory:
    """A series store, with a processor and a scorer attached."""

    def __init__(self, profile=DEFAULT, window=10, kwh_per_byte=2.24e-10, budget_of=lambda _: None):
        self.kwh_per_byte = kwh_per_byte
        self.packed = {}
        self.stores = defaultdict(DictStore)
        self.rows = defaultdict(dict)
        self.scored = {}
        self.saved = []
        self.scorer = Scorer(self, profile, window, Watcher(budget_of))

    def feed(self, batches, received_at=0):
        """One commit, unless that gets full. Nothing but the stores outlives it, as after a restart."""
        records = (parse_batch(payload(batch)) for batch in batches)
        arrivals = ((record, received_at, self.stores[record.federation]) for record in records)
        for first in arrivals:
            self.write(process(chain([first], arrivals), self.kwh_per_byte))
        return self

    def write(self, rows):
        for row in rows:
            if isinstance(row, PackedRow):
                self.packed[row.federation, row.round, row.key] = row.doc
                row = SiteRound.unpack(row.doc).row(row.federation)
            key = tuple(getattr(row, name, None) for name in ("federation", "dimension", "round", "key", "digest"))
            self.rows[type(row)][key] = row
        self.scorer.revise(first_changed(rows), self.write_scores)

    def feed_in_pieces(self, random, batches):
        cuts = sorted(random.choices(range(len(batches) + 1), k=random.randint(0, 12)))
        for start, end in zip([0, *cuts], [*cuts, len(batches)], strict=True):
            self.feed(batches[start:end])
        return self

    def report(self, federation="mnist", overrides=None):
        return Scoreboard(self, self.scorer).report(federation, overrides)

    def incidents(self, federation="mnist"):
        return Scoreboard(self, self.scorer).incidents(federation)

    def federations(self):
        return sorted(self.rows[FederationRow].values(), key=lambda row: row.federation)

    def federation(self, federation):
        return next((row for row in self.federations() if row.federation == federation), None)

    def federation_versions(self):
        return {row.federation: hash(repr(row)) for row in self.rows[FederationRow].values()}

    def rounds(self, federation="mnist", first=1):
        rows = (row for row in self.rows[RoundRow].values() if row.federation == federation and row.round >= first)
        return iter(sorted(rows, key=lambda row: row.round))

    def count_rounds(self, federation):
        return len(list(self.rounds(federation)))

    def parts(self, federation, dimension, round=None):
        rows = (row for key, row in self.rows[PartRow].items() if key[:3] == (federation, dimension, round))
        return sorted(rows, key=lambda row: row.key)

    def each_part(self, federation, dimension):
        return iter(self.parts(federation, dimension))

    def round_parts(self, federation, dimension, first, last):
        numbers = (row.round for row in self.rounds(federation, first) if row.round <= last)
        return (part for number in numbers for part in self.parts(federation, dimension, number))

    def site_rounds(self, federation, first, last):
        parts = self.round_parts(federation, "site", first, last)
        return (SiteRound.unpack(self.packed[federation, part.round, part.key]) for part in parts)

    def readings(self, federation, first, last):
        wanted = (key for key in self.packed if key[0] == federation and first <= key[1] <= last)
        return (Reading.unpack(self.packed[key]) for key in sorted(wanted))

    def rejected(self, limit):
        return list(self.rows[RejectedRow].values())[:limit]

    def scores(self, federation="mnist", profile=None, first=1):
        wanted = (federation, profile or self.scorer.profile.name)
        return (row for key, row in sorted(self.scored.items()) if key[:2] == wanted and key[2] >= first)

    def last_score(self, federation="mnist", profile=None):
        return max(self.scores(federation, profile), key=lambda row: row.round, default=None)

    def last_scores(self, profile):
        return {key[0]: row for key, row in sorted(self.scored.items()) if key[1] == profile}

    def variants(self, federation):
        return sorted((row for row in self.saved if row.federation == federation), key=lambda row: row.name)

    def write_variant(self, row):
        self.saved.append(row)

    def write_scores(self, rows):
        self.scored |= {(row.federation, row.profile, row.round): row for row in rows}


def metrics(report):
    """Every metric of a report, by name. `performance` is robustness's, and not accountability's."""
    return {
        name: metric
        for pillar in reversed(report["pillars"].values())
        for notion in pillar["notions"].values()
        for name, metric in notion["metrics"].items()
    }


def outcome(metric):
    """What a metric of a report found, without its explanation."""
    return {key: metric[key] for key in ("value", "score", "source")}
