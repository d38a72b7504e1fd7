// What only a saved report says, for a reader who has nothing else: what was run, what was changed, and the method.

// The FactSheet's fields that describe a run, by the name that each is shown under.
const DESCRIBED = {
  Overview: "project/overview",
  Purpose: "project/purpose",
  Background: "project/background",
  Data: "data/provenance",
  Preprocessing: "data/preprocessing",
  Model: "configuration/training_model",
  Parameters: "configuration/trainable_param_num",
  Algorithm: "configuration/optimization_algorithm",
  "Client selection": "participants/client_selector",
  "Local steps": "configuration/local_update_steps",
  "Learning rate": "configuration/learning_rate",
  "Differential privacy": "configuration/differential_privacy",
  "Test accuracy": "performance/test_acc_avg",
};

function runView(report) {
  const described = Object.entries(DESCRIBED).map(([label, field]) => {
    const [section, name] = field.split("/");
    const value = report.factsheet[section]?.[name] ?? "";
    const isOverridden = report.overrides?.some((one) => one.field === field);
    return [label, value !== "" && [raw(value), isOverridden && soft(" (overridden)")]];
  });
  const state = report.finished ? ", finished" : report.round_open && `, and round ${whole(report.last_round)} was still open`;
  const traffic = Object.entries(report.bytes).filter(([, size]) => size).map(([way, size]) => `${bytes(size)} ${way}`);
  const { batches, missing_batches, rejected_batches } = report.telemetry;
  return [
    el("h2", "What was run"),
    terms([
      ["Time", report.last_event_at && `${when(report.first_event_at)} to ${when(report.last_event_at)}`],
      ["Rounds", [whole(report.rounds), state]],
      ["Clients", `${whole(report.clients)}, with ${counted(report.dropouts, "dropout")}`],
      ["Traffic", traffic.join(", ")],
      ...described,
      ["Batches", `${whole(batches)} ${report.imported ? "imported" : "received"}, ${whole(missing_batches)} missing, ${whole(rejected_batches)} rejected`],
    ]),
    described.some(([, value]) => value) && el("p.soft", "A description or a setting may be only declared. “Pillars” gives the source of each value that is scored."),
  ];
}

// The pillars at a glance, since in full they take several pages.
function scoresView(report) {
  const rows = Object.entries(report.pillars).map(([name, pillar]) => {
    const reach = reachOf(report, pillar.score, pillar.bounds);
    return [titled(name, pillar), score(pillar.score, reach), ...(isEarned(report) ? [decimals(reach)] : [])];
  });
  return [el("h2", "Scores"), table(["Pillar", "Score>", ...(isEarned(report) ? ["With full evidence>"] : [])], rows)];
}

function optionsView(report, options, without) {
  if (!without) return null;
  const scope = without.last_round === report.last_round ? "Without these" : `Without these, in round ${whole(without.last_round)}`;
  return [
    el("h2", "What was changed"),
    el("p", "This report was made with ", options.map((option, index) => [index > 0 && " ", el("code", option)]), "."),
    table([`Up to round ${whole(report.last_round)}`, `${scope}>`, "In this report>"], compared(without, headlineOf(report))),
  ];
}

function whatIfView(report) {
  const { first_round, last_round, emissions_g, before_emissions_g } = report.range;
  const rows = compared(headlineOf(report.before), headlineOf(report));
  if (first_round > 1) rows.push([`CO₂e from round ${whole(first_round)} on`, grams(before_emissions_g), grams(emissions_g)]);
  // Below this share of a figure, a difference is rounding.
  const signed = (change, form, size = 1) => (Math.abs(change) > 1e-12 * size ? `${change > 0 ? "+" : "−"}${form(Math.abs(change))}` : NONE);
  const effects = report.causes.map((cause) => [
    el("code", cause.change),
    signed(cause.trust_score, fine),
    signed(cause.emissions_g, grams, report.before.emissions_g.total),
  ]);
  return [
    el("h2", "What was changed"),
    table([`Up to round ${whole(last_round)}`, "Original>", "This variant>"], rows),
    effects.length > 0 && table(["Each change, after those above it", "Trust>", "CO₂e>"], effects),
  ];
}

function noIncidentsView(report) {
  const why = `A variant is not searched for incidents. The report of ${report.variant?.of} lists the run's.`;
  return [el("h2", "Incidents"), el("p", report.variant ? why : report.incidents ? "None was found." : "The service did not look for any.")];
}

// With --between: the metrics that moved the score.
function movedView({ moved, pillars }) {
  if (!moved) return null;
  const rows = moved.cumulative.metrics.map((one) => {
    const [pillar, notion, name] = one.metric.split(".");
    const values = fromTo(one, pillars[pillar].notions[notion].metrics[name].unit);
    return [`${words(pillar)}: ${words(name)}`, values, `${one.effect > 0 ? "+" : "−"}${Math.abs(one.effect).toFixed(4)}`];
  });
  const title = `From round ${whole(moved.from_round)} to ${whole(moved.to_round)}, trust went from ${fine(moved.cumulative.from)} to ${fine(moved.cumulative.to)}`;
  return [el("h2", title), rows.length > 0 && table(["Moved by", "From → to", "Effect>"], rows)];
}

function methodView(report) {
  const size = report.bytes.uplink + report.bytes.downlink;
  const perGigabyte = size > 0 && kwh((1e9 * (report.energy_kwh.uplink + report.energy_kwh.downlink)) / size);
  const unmeasured = report.unmeasured?.length > 0 && ` Nobody measured ${report.unmeasured.join(", ")}, so the totals leave that out.`;
  const leftOut = report.footprint
    ? "Energy outside the run's rounds, such as that of preparing data. Idle and embodied carbon are in the footprint alone, and in no score or other total."
    : "The making of the hardware, and energy outside the work that was reported.";
  return [
    el("h2", "Method"),
    terms([
      ["Emissions", "Each site's energy is multiplied by the carbon intensity of its grid, in grams of CO₂-equivalent (CO₂e) per kWh."],
      ["Computing", "Sites report the energy of their training, aggregation and evaluation. The shares that were measured, declared and estimated are under “Energy and emissions”."],
      ["Traffic", perGigabyte && `Its energy is modelled, at ${perGigabyte} per GB, and priced at the sender's grid. Uplink is what the clients sent, and downlink what the server sent.`],
      ["Footprint", report.footprint && "“Carbon footprint” adds the energy of waiting within a round, and a share of the making of the hardware. Its low and high figures are scenarios, from other assumptions. The run's carbon statement lists every factor with its source."],
      ["Left out", [leftOut, unmeasured]],
      ["Scores", `By the profile ${report.profile}, version ${report.profile_version}, which builds on the FederatedTrust model (Zumtaugwald 2023). “Pillars” gives its rules, and each metric's value, source, scale and weight. Scales and weights are judgements, so compare only runs on one task and one profile.`],
      ["Limits", "Sites report on themselves, and nothing here proves that they told the truth."],
    ]),
  ];
}
