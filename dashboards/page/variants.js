// A federation's saved rescorings, beside the original.

// `current` is the name on show, and null in a saved report, where a link would lead nowhere.
function variantsView(original, current) {
  const line = (row, label, changes, green, emitted) => [
    current === null || row.federation === current ? el("b", label) : linkTo(row.federation, label),
    score(row.trust_score),
    score(green),
    grams(emitted),
    whole(row.last_round),
    changes,
  ];
  if (!original.variants?.length) return null;
  const rows = [
    line(original, "original", soft("as reported"), original.pillars.sustainability?.score ?? null, original.emissions_g.total),
    ...original.variants.map((one) => line(one, one.name, el("code", one.changes.join(" ") || NONE), one.sustainability, one.emissions_g)),
  ];
  const columns = ["Variant", "Trust>", "Sustainability>", "CO₂e>", "Up to round>", "Changes"];
  return [el("h2", "Saved rescorings"), el("div.scroll", table(columns, rows))];
}
