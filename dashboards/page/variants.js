// A federation's saved rescorings. Each stands beside the original as that was in the same round.

const fine = (value) => (value === null ? NONE : value.toFixed(3));

// The figures by which a report is set beside another, as the report's `variants` have them.
const headlineOf = (report) => ({
  profile: report.profile,
  trust_score: report.trust_score,
  sustainability: report.pillars.sustainability?.score ?? null,
  emissions_g: report.emissions_g.total,
  energy_kwh: report.energy_kwh.total,
});

// Each figure as [its name, what it was, what it became].
function compared(before, after) {
  const row = (name, key, form) => [name, ...[before, after].map((side) => side && form(side[key], side))];
  return [
    row("Trust", "trust_score", fine),
    row("Sustainability", "sustainability", fine),
    row("CO₂e", "emissions_g", (emitted, side) => (side.energy_kwh === 0 ? NOT_MEASURED : grams(emitted))),
    ...(before && before.profile !== after.profile ? [row("Profile", "profile", raw)] : []),
  ];
}

// `current` is the name on show, and null in a saved report, where a link would lead nowhere.
function variantsView(original, current) {
  if (!original.variants?.length) return null;
  const named = (federation, label) => (current === null || federation === current ? el("b", label) : linkTo(federation, label));
  const entries = original.variants.map((one) => {
    const figures = compared(one.before, one).map(([name, was, is]) => el("li", soft(name), " ", was && `${was} → `, is));
    const title = el("p", named(one.federation, one.name), " ", el("code", one.changes.join(" ") || "no changes"));
    return el("div.variant", title, el("ul", el("li", soft("Up to round"), ` ${whole(one.last_round)}`), figures));
  });
  const link = current === null || current === original.federation ? "original" : linkTo(original.federation, "original");
  return [el("h2", "Saved rescorings"), el("p.soft", "Each arrow leads from the ", link, ", as it stood in the same round, to the variant."), entries];
}
