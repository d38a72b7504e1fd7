// The overview of all federations.

const FEDERATIONS_PER_PAGE = 50;
const FEDERATION_COLUMNS = [
  ["Federation", "federation"],
  ["State", "state"],
  ["Trust>", "trust_score"],
  ["Sustainability>", "sustainability"],
  ["CO₂e>", "emissions_g", true],
  ["Round>", "last_round", true],
  ["Last event>", "last_event_at", true],
];
const STATE_TONES = { critical: "poor", warning: "fair", silent: "soft", running: "good", finished: "soft" };
const EXAMPLE = `from fedgauge import Collector

with Collector("my-run", location="CH") as client:
    for round in range(1, 11):
        with client.training(round=round):
            ...  # your training step`;

const stateMark = (state, text = state) => el(`span.state.${state}.${STATE_TONES[state]}`, text);

function federationRow(row) {
  const withCeiling = (value, ceiling) => [score(value, ceiling ?? value), ceiling - value >= 0.005 && soft(` to ${decimals(ceiling)}`)];
  const doubt = row.unmeasured?.includes("training") ? "without training" : row.has_caveats && "with caveats";
  return [
    linkTo(row.federation, row.federation),
    [stateMark(row.state), row.troubles.length > 0 && el("div", soft(row.troubles.map(words).join(", ")))],
    withCeiling(row.trust_score, row.trust_ceiling),
    withCeiling(row.sustainability, row.sustainability_ceiling),
    row.emissions_g ? [grams(row.emissions_g), doubt && el("div", soft(doubt))] : soft(NOT_MEASURED),
    row.last_round ? [whole(row.last_round), row.planned_rounds && soft(` of ${whole(row.planned_rounds)}`)] : NONE,
    row.last_event_at ? when(row.last_event_at) : NONE,
  ];
}

// Fetches the overview, and returns the service's state and a function that shows it.
async function loadOverview({ options }) {
  const listing = listingOf(options, FEDERATION_COLUMNS, FEDERATIONS_PER_PAGE);
  const { states, matching, federations, service } = await get("overview", listing);
  const counts = Object.entries(states).filter(([, count]) => count);
  const show = () => {
    if (!counts.length) {
      const how = el("p", "Run ", el("code", "fedgauge demo"), ", or add a collector to your training loop:");
      return notice("No federations yet", how, scrolled("An example", el("pre", EXAMPLE)));
    }
    showOnly("overview", "Federations");
    fill("states", counts.map(([state, count]) => stateMark(state, `${whole(count)} ${state}`)));
    fill(
      "federations",
      scrolled("Federations", sortedTable(FEDERATION_COLUMNS, federations.map(federationRow), listing)),
      pagerView(listing, federations.length, matching, "federation"),
    );
  };
  return { service, show };
}
