"""A federation to which things happen. Each site trains 1 kWh a round at 100 g/kWh, unless it is told otherwise."""

from datetime import timedelta
from random import Random

from support.batches import START, Run, energy, event, grid, transfer
from support.memory import Memory

USUAL = {"kwh": 1.0, "bytes": 1000, "g_per_kwh": 100.0, "region": "CH", "source": "declared"}


class Troubled:
    def __init__(self, sites="abcd", federation="mnist", noise=0.0, per_round=None, minutes=1, **memory):
        self.run, self.memory, self.sites = Run(federation), Memory(**memory), list(sites)
        self.noise, self.per_round, self.minutes, self.random = noise, per_round, minutes, Random(0)
        self.number, self.own, self._fed = 0, {}, 0

    def rounds(self, count, *, server=(), selects=True, everyone=None, **changed):
        """Add rounds. Each site's values may be replaced, by functions of the round too; None is a silent site."""
        first = len(self.run.batches)
        for self.number in range(self.number + 1, self.number + 1 + count):  # noqa: B020
            selected = self.random.sample(self.sites, self.per_round) if self.per_round else self.sites
            if selects:
                self._add("server", event("round_start", self.number, selected=list(selected)))
            for site in selected:
                if (own := changed.get(site, {})) is not None:
                    self._train(site, USUAL | self.own.get(site, {}) | (everyone or {}) | own)
            if selects:
                extra = (event(kind, self.number, **self._now(fields)) for kind, fields in server)
                self._add("server", *extra, event("round_end", self.number))
        self.latest = self.run.batches[first:]
        return self

    def accept(self, incident):
        self._add("server", event("accept", self.number, incident=incident))
        return self

    def incidents(self):
        self.memory.feed(self.run.batches[self._fed :])
        self._fed = len(self.run.batches)
        return self.memory.incidents(self.run.federation)

    def warnings(self):
        return [one for one in self.incidents() if one["severity"] != "info"]

    def _now(self, values):
        return {name: value(self.number) if callable(value) else value for name, value in values.items()}

    def _train(self, site, values):
        own, number = self._now(values), self.number
        kwh = own["kwh"] * self.random.lognormvariate(0, self.noise)
        events = [grid(number, own["g_per_kwh"], own["region"], source=own["source"])]
        events += [energy(number, kwh, failed=own.get("failed", False)), transfer(number, own["bytes"])]
        if own.get("evaluation_kwh"):
            events.append(energy(number, own["evaluation_kwh"], "evaluation"))
        if results := {name: own[name] for name in ("accuracy", "loss", "unusable") if name in own}:
            events.append(event("evaluation", number, **results))
        if "differential_privacy" in own:
            events.append(event("config", number, differential_privacy=own["differential_privacy"]))
        self._add(site, *events)

    def _add(self, node, *events):
        at = (START + timedelta(minutes=self.minutes * self.number)).isoformat()
        self.run.add(node, *(one | {"at": at} for one in events))


def outline(incidents):
    return [(one["name"], one["first_round"], one["last_round"], one["sites"]) for one in incidents]
