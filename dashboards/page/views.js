// Each part of a federation's page, from the JSON that the routes give.

const SITES_SHOWN = 200;
const INCIDENTS_SHOWN = 20;
const RESOLVED_SHOWN = 2;

// A variant that an earlier release saved has no `unmeasured`.
function isUnmeasured(report, phase) {
  const phases = phase === "total" ? Object.keys(report.emissions_g).filter((one) => one !== phase) : [phase];
  return phases.every((one) => report.unmeasured?.includes(one));
}

// Whether its scores are only what has been shown, and so the lower of their bounds.
const isEarned = (report) => report.missing_evidence === "unearned";

function headingView(report, listed) {
  const planned = listed?.planned_rounds ? ` of ${whole(listed.planned_rounds)}` : "";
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

// `alerts` is null in a saved report, where nothing is watching.
function alertsView(report, alerts) {
  const summary = (alert) => alert.summary.slice(alert.federation.length + 2);
  const of = (state) => (alerts ?? []).filter((alert) => alert.state === state);
  const resolved = of("resolved").slice(0, RESOLVED_SHOWN).map((a) => `${words(a.name)} resolved ${when(a.since)}`);
  return [
    of("firing").map((alert) =>
      el("p.alert.firing", el("b.poor", words(alert.name)), summary(alert), " ", soft(`since ${when(alert.since)}`)),
    ),
    alerts && !of("firing").length && el("p.alert.calm", el("b.good", "No alerts"), soft(resolved.join(" · "))),
    report.warnings.map((warning) => el("p.alert", warning)),
  ];
}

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

// The most that full evidence could make of a score. It is the score itself if nothing worth showing is missing.
function reachOf(report, value, bounds) {
  return isEarned(report) && bounds && bounds[1] - value >= 0.005 ? bounds[1] : value;
}

function tilesView(report, forecast) {
  const tile = (title, figure, meter, note) =>
    el("div.card.tile", el("h2", title), el("div.figure", figure), meter, el("p.soft", note));
  const scoreTile = (title, now, overall, bounds) => {
    const reach = reachOf(report, now, bounds);
    const note = [reach > now && `up to ${decimals(reach)} with full evidence · `, `${decimals(overall)} over all rounds`];
    return tile(`${title}, last ${counted(report.window.rounds, "round")}`, score(now, reach), scoreBar(now, reach), note);
  };
  const green = (scope) => scope.pillars.sustainability?.score ?? null;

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
    scoreTile("Trust", report.window.trust_score, report.trust_score, report.window.bounds),
    scoreTile("Sustainability", green(report.window), green(report), report.window.pillars.sustainability?.bounds),
    isUnmeasured(report, "total")
      ? tile("CO₂e emitted", soft(NOT_MEASURED), null, "no energy or traffic has been reported")
      : tile("CO₂e emitted", grams(emitted), budget && bar(emitted / budget, spending), outlook.filter(Boolean).join(" · ")),
    tile("Evidence coverage", percent(report.coverage), bar(report.coverage), report.coverage < 1 || low !== high ? doubt : "nothing is missing"),
  ];
}

function evidenceOf(metric) {
  if (!metric.source || metric.source === "unmeasured") return metric.source ? NOT_MEASURED : NOT_SHOWN;
  const written = { kWh: kwh, "g CO2e": grams, "kg CO2e": (kg) => grams(1000 * kg) }[metric.unit] ?? raw;
  const part = metric.shown === undefined ? "" : metric.shown ? `, ${percent(metric.shown)} shown` : ", unproven";
  return `${written(metric.value)}, ${metric.source}${part}`;
}

function pillarsView(report, isOpen) {
  const figure = (node) => score(node.score, reachOf(report, node.score, node.bounds));
  const line = (kind, label, meter, all, recent) => el(kind, el("span", label), el("div", meter), figure(all), figure(recent));
  const pillars = Object.entries(report.pillars).map(([name, pillar]) => {
    const recent = report.window.pillars[name];
    const notions = Object.entries(pillar.notions).map(([notionName, notion]) => [
      line("div.line.notion", words(notionName), null, notion, recent.notions[notionName]),
      Object.entries(notion.metrics).map(([metricName, metric]) => {
        const weight = metric.weight ? ` · ${(100 * metric.weight).toFixed(1)}% of trust` : metric.weight === 0 && " · not counted";
        const label = [words(metricName), " ", soft(evidenceOf(metric), weight)];
        const row = line("div.line.metric", label, null, metric, recent.notions[notionName].metrics[metricName]);
        return Object.assign(row, { title: metric.description ?? "" });
      }),
    ]);
    const meter = scoreBar(pillar.score, reachOf(report, pillar.score, pillar.bounds));
    const label = [words(name), !pillar.coverage && [" ", soft(NOT_SHOWN)]];
    const details = el("details", line("summary.line", label, meter, pillar, recent), notions);
    details.dataset.pillar = name;
    details.open = isOpen(name);
    return details;
  });
  return [el("div.line", el("h2", "Pillars"), el("span"), soft("all"), soft(`last ${report.window.rounds}`)), pillars];
}

function phasesView(report) {
  const rows = Object.keys(report.emissions_g).map((phase) =>
    isUnmeasured(report, phase)
      ? [phase, null, soft(NOT_MEASURED)]
      : [phase, kwh(report.energy_kwh[phase]), grams(report.emissions_g[phase])],
  );
  const shares = (sources) => Object.entries(sources).map(([source, share]) => `${percent(share)} ${source}`).join(", ") || NONE;
  return [
    el("h2", "Energy and emissions"),
    table(["Phase", "Energy>", "CO₂e>"], rows),
    el("p.soft", `Energy of computing: ${shares(report.energy_sources)}. Grid figures: ${shares(report.intensity_sources)}.`),
  ];
}

function adviceView(report) {
  const changes = report.improvements.map((change) => [
    change.site ? `${change.site} on the cleanest grid in use` : Object.keys(change.set).map(words).join(", "),
    change.site ? `mean ${raw(change.to)} g/kWh` : `${raw(change.from)} → ${Object.values(change.set).map(raw).join(", ")}`,
    `+${change.gain.toFixed(3)}`,
  ]);
  const gaps = new Map();
  for (const gap of report.missing) {
    const remedy = gap.reason ?? gap.call?.replace(/^(server\.describe)\(.*/, "$1(...)") ?? NONE;
    gaps.set(remedy, [...(gaps.get(remedy) ?? []), gap]);
  }
  const ranked = isEarned(report);
  const gain = (group) => (ranked ? group.reduce((sum, gap) => sum + gap.gain, 0) : 0);
  const missing = [...gaps]
    .sort(([, a], [, b]) => gain(b) - gain(a))
    .map(([remedy, group]) => [
      group.map((gap) => words(gap.field) + (gap.partly_shown ? " (in part)" : "")).join(", "),
      el("code", remedy),
      ...(ranked ? [`+${gain(group).toFixed(3)}`] : []),
    ]);
  return [
    changes.length > 0 && [el("h2", "What would raise the score most"), table(["Change", "To", "Trust>"], changes)],
    missing.length > 0 && [el("h2", "Missing evidence"), table(["For", "It comes from", ...(ranked ? ["Could add>"] : [])], missing)],
  ];
}

function sitesView(report, most = SITES_SHOWN) {
  const labelled = (value, source) => (value ? [value, " ", soft(source)] : NONE);
  const rows = report.sites.slice(0, most).map((site) => [
    site.name ?? [el("code", site.node), " ", soft(site.role)],
    labelled(site.region, site.place_source),
    labelled(site.processors.map((processor) => processor.name).join(", "), site.hardware_source),
    whole(site.rounds),
    ...(site.energy_kwh.total ? [kwh(site.energy_kwh.total), grams(site.emissions_g.total)] : [null, soft(NOT_MEASURED)]),
  ]);
  const title = rows.length < report.site_count ? `The ${rows.length} heaviest of ${whole(report.site_count)} sites` : "Sites";
  const columns = ["Site", "Place", "Hardware", "Rounds>", "Energy>", "CO₂e>"];
  return rows.length > 0 && [el("h2", title), el("div.scroll", table(columns, rows))];
}

function linkTo(name, ...content) {
  return Object.assign(el("a", content), { href: `#${encodeURIComponent(name)}` });
}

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

function federationsView(federations, alerts, current) {
  return federations.map((row) => {
    const firing = alerts.some((alert) => alert.federation === row.federation && alert.state === "firing");
    const mark = firing ? el("span.poor", "▲ ") : row.finished ? soft("✓ ") : el("span.good", "● ");
    const link = linkTo(row.federation, mark, row.federation);
    link.title = firing ? "An alert is firing" : row.finished ? "Finished" : "Running";
    if (row.federation === current) link.setAttribute("aria-current", "page");
    return link;
  });
}
