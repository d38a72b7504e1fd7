// Why a score is what it is: its pillars, notions and metrics, and what would raise it.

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
