// The list of a federation's incidents.

const INCIDENTS_SHOWN = 20;

// Those that stand come first, and then the newest. A variant has none.
function incidentsView(report, most = INCIDENTS_SHOWN) {
  const all = report.incidents ?? [];
  const tones = { critical: "poor", warning: "fair", info: "soft" };
  const rounds = (one) =>
    one.last_round === null
      ? [el("b", "standing"), ` since ${whole(one.first_round)}`]
      : [`${whole(one.first_round)} to ${whole(one.last_round)} `, soft(one.accepted ? "accepted" : "ended")];
  const rows = [...all]
    .sort((a, b) => (b.last_round === null) - (a.last_round === null) || b.first_round - a.first_round)
    .slice(0, most)
    .map((one) => [
      [el(`b.${tones[one.severity] ?? "soft"}`, words(one.name)), el("div", el("code", one.id), " ", soft(one.severity))],
      rounds(one),
      one.summary,
      one.excess_g ? grams(one.excess_g) : NONE,
    ]);
  const title = rows.length < all.length ? `${rows.length} of ${whole(all.length)} incidents` : "Incidents";
  const columns = ["Incident", "Rounds", "What happened", "Excess CO₂e>"];
  return rows.length > 0 && [el("h2", title), el("div.scroll", table(columns, rows))];
}
