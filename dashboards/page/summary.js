// The head of a federation's page: its name, alerts, headline figures, and energy by phase.

const RESOLVED_SHOWN = 2;

// A variant that an earlier release saved has no `unmeasured`.
function isUnmeasured(report, phase) {
  const phases = phase === "total" ? Object.keys(report.emissions_g).filter((one) => one !== phase) : [phase];
  return phases.every((one) => report.unmeasured?.includes(one));
}

// Whether its scores are only what has been shown, and so the lower of their bounds.
const isEarned = (report) => report.missing_evidence === "unearned";

function headingView(report, listed) {
  const planned = listed?.planned_rounds && listed.planned_rounds >= report.last_round ? ` of ${whole(listed.planned_rounds)}` : "";
  const facts = [
    report.variant
      ? `A rescoring of ${report.variant.of} up to round ${whole(report.last_round)}, saved ${when(report.variant.saved_at)}`
      : `${report.finished ? "Finished after" : "In"} round ${whole(report.last_round)}${planned}`,
    counted(report.clients, "client"),
    counted(report.dropouts, "dropout"),
    report.last_event_at && `last event ${when(report.last_event_at)}`,
    `profile ${report.profile} (${report.profile_version})`,
  ];
  return [el("h1", report.federation), el("p.soft", facts.filter(Boolean).join(" · "))];
}

// Whatever makes the figures other than the run's own: a variant's changes, and the values that were overridden.
function changesView(report) {
  const changes = report.variant && (report.causes.map((cause) => cause.change).join(" ") || "no changes");
  const overrides = (report.overrides ?? []).map((one) => {
    const was = one.from === null ? "no evidence" : withUnit(one.from, one.unit);
    const by = one.by === "profile" && " (by the profile)";
    return el("li", `${nameOf(one)}: ${withUnit(one.to, one.unit)}, in place of ${was}`, by, " ", el("code.soft", one.field));
  });
  return [
    changes && el("p.alert", el("b", "A what-if"), "These are not the run's own figures, but a rescoring with ", el("code", changes), "."),
    overrides.length > 0 && el("div.alert.overrides", el("b", "Overridden"), "The scores take these values at their word.", el("ul", overrides)),
  ];
}

// `alerts` is null in a saved report, where nothing is watching.
function alertsView(report, alerts) {
  // Programs read the summary too, so there a notion has the name of its key.
  const summary = (alert) => alert.summary.slice(alert.federation.length + 2).replace(/(?<=, mostly in )\w+/, words);
  const title = (alert) => {
    const [incident, name] = [report.incidents.find((one) => one.id === alert.incident), el("b.poor", words(alert.name))];
    return incident ? incidentLink(incident, name) : name;
  };
  const of = (state) => (alerts ?? []).filter((alert) => alert.state === state);
  const resolved = of("resolved").slice(0, RESOLVED_SHOWN).map((a) => `${words(a.name)} resolved ${when(a.since)}`);
  return [
    of("firing").map((alert) =>
      el("p.alert.firing", title(alert), summary(alert), " ", soft(`since ${when(alert.since)}`)),
    ),
    alerts && !of("firing").length && el("p.alert.calm", el("b.good", "No alerts"), soft(resolved.join(" · "))),
    changesView(report),
    report.warnings.map((warning) => el("p.alert", warning)),
  ];
}

// The most that full evidence could make of a score. It is the score itself if nothing worth showing is missing.
function reachOf(report, value, bounds) {
  return isEarned(report) && bounds && bounds[1] - value >= 0.005 ? bounds[1] : value;
}

function tilesView(report, forecast) {
  const tile = (title, figure, meter, note) =>
    el("div.card.tile", el("h2", title), el("div.figure", figure), meter, el("p.soft", note));
  // It leads with the score over all rounds, as `fedgauge report` and the lists do.
  const scoreTile = (title, scoreOf) => {
    const [[overall, reach], recent] = [report, report.window].map(scoreOf).map(([value = null, bounds]) => [value, reachOf(report, value, bounds)]);
    const note = [
      reach > overall && [`up to ${decimals(reach)} with full evidence`, el("br")],
      el("b", score(...recent)),
      ` in the last ${counted(report.window.rounds, "round")}`,
    ];
    return tile(`${title}, all rounds`, score(overall, reach), scoreBar(overall, reach), note);
  };

  const [emitted, budget, ahead] = [report.emissions_g.total, forecast?.budget_g, forecast?.forecast_g];
  const outlook = [
    budget ? `${percent(emitted / budget)} of ${grams(budget)}` : kwh(report.energy_kwh.total),
    !report.finished && ahead && `forecast ${grams(ahead)}`,
    isUnmeasured(report, "training") && `training ${NOT_MEASURED}`,
  ];
  const spending = emitted > budget ? "poor" : ahead > budget ? "fair" : "good";
  const [low, high] = report.bounds.map(decimals);
  const doubt = isEarned(report)
    ? `full evidence could bring trust from ${low} to ${high}`
    : `${report.provisional ? "provisional: " : ""}trust lies from ${low} to ${high}`;
  return [
    scoreTile("Trust", (scope) => [scope.trust_score, scope.bounds]),
    scoreTile("Sustainability", ({ pillars }) => [pillars.sustainability?.score, pillars.sustainability?.bounds]),
    isUnmeasured(report, "total")
      ? tile("CO₂e emitted", soft(NOT_MEASURED), null, "no energy or traffic has been reported")
      : tile("CO₂e emitted", grams(emitted), budget && bar(emitted / budget, spending), outlook.filter(Boolean).join(" · ")),
    tile("Evidence coverage", percent(report.coverage), bar(report.coverage), report.coverage < 1 || low !== high ? doubt : "nothing is missing"),
  ];
}

const sharesOf = (sources) => Object.entries(sources).map(([source, share]) => `${percent(share)} ${source}`).join(", ") || NONE;

function phasesView(report) {
  const rows = Object.keys(report.emissions_g).map((phase) =>
    isUnmeasured(report, phase)
      ? [phase, null, soft(NOT_MEASURED)]
      : [phase, kwh(report.energy_kwh[phase]), grams(report.emissions_g[phase])],
  );
  return [
    el("h2", "Energy and emissions"),
    table(["Phase", "Energy>", "CO₂e>"], rows),
    el("p.soft", `Energy of computing: ${sharesOf(report.energy_sources)}. Grid figures: ${sharesOf(report.intensity_sources)}.`),
  ];
}
