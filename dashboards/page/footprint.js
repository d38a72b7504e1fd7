// A run's footprint: its four parts, each with its range of scenarios, and any assumption that makes most of it.

const FOOTPRINT_PARTS = ["computing", "communication", "idle", "embodied", "total"];

// A variant has no footprint, and neither has the report of an earlier release.
function footprintView({ footprint }) {
  if (!footprint) return null;
  const rows = FOOTPRINT_PARTS.map((name) => {
    const range = footprint[`${name}_g`];
    return range ? [name, grams(range.value), soft(`${grams(range.low)} to ${grams(range.high)}`)] : [name, soft(NOT_MEASURED), null];
  });
  return [
    el("h2", "Carbon footprint"),
    table(["Part", "CO₂e>", "Low to high scenario>"], rows),
    Object.entries(footprint.reasons).map(([name, why]) => el("p.soft", el("b", `${name}: `), why)),
    el("p.soft", "“CO₂e emitted” is computing and communication. Idle and embodied carbon are counted only here."),
  ];
}

const assumptionView = ({ dominant_assumption: one }) => one && el("p.alert", one.summary);
