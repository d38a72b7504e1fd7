// The list of a federation's incidents.

const INCIDENTS_SHOWN = 20;
const SEVERITY_TONES = { critical: "poor", warning: "fair", info: "soft" };

const severityTone = (incident) => SEVERITY_TONES[incident.severity] ?? "soft";
const incidentName = (incident) => el(`b.${severityTone(incident)}`, words(incident.name));

function incidentRounds(incident) {
  if (incident.last_round === null) return [el("b", "standing"), ` since ${whole(incident.first_round)}`];
  return [`${whole(incident.first_round)} to ${whole(incident.last_round)} `, soft(incident.accepted ? "accepted" : "ended")];
}

// Those that stand come first, and then the newest.
const byUrgency = (incidents) =>
  incidents.toSorted((a, b) => (b.last_round === null) - (a.last_round === null) || b.first_round - a.first_round);

// A variant has none. On the live page, `link` leads to an incident.
function incidentsView(report, most, link = (_, name) => name) {
  const all = report.incidents ?? [];
  const rows = byUrgency(all)
    .slice(0, most)
    .map((one) => [
      [link(one, incidentName(one)), el("div", el("code", one.id), " ", soft(one.severity))],
      incidentRounds(one),
      one.summary,
      one.excess_g ? grams(one.excess_g) : NONE,
    ]);
  if (!rows.length) return null;
  return [
    el("h2", "Incidents"),
    scrolled("Incidents", table(["Incident", "Rounds", "What happened", "Excess CO₂e>"], rows)),
    rows.length < all.length && el("p.pager", linkWith({ incidents: "all" }, "all", `Show all ${whole(all.length)}`)),
  ];
}
