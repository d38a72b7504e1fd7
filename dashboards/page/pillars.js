// Why a score is what it is: its pillars, notions and metrics, and what would raise it.
// A variant that an earlier release saved lacks some keys, such as a metric's `scale`, `unit` and `weight`.

const SOURCES = {
  measured: "measured during the run",
  declared: "declared, and not checked",
  derived: "derived from other figures",
  estimated: "estimated",
  table: "looked up in a table",
  inferred: "from a country that was inferred",
  series: "from a series of grid figures",
  service: "from a grid service",
  override: "overridden, and not from the run",
  unmeasured: NOT_MEASURED,
  not_applicable: "does not apply to this federation",
};

function withUnit(value, unit) {
  if (typeof value !== "number" || !unit || unit === "number") return raw(value);
  const amount = { kWh: kwh, bytes, "g CO2e": grams, "kg CO2e": (kg) => grams(1000 * kg) }[unit];
  if (amount) return amount(value) + (unit.endsWith("CO2e") ? " CO₂e" : "");
  if (unit.startsWith("share")) return `${raw(100 * value)}%${unit.slice("share".length)}`;
  // The unit of a count or a rate can follow its number. The others say what kind of figure it is.
  if (/^(L2|AUC|epsilon|probability|coefficient|difference)/.test(unit)) return `${raw(value)} (${unit})`;
  return `${raw(value)} ${value === 1 ? unit.replace(/s\b/, "") : unit}`;
}

// A change of a value. A unit that both ends share is given once.
function fromTo(change, unit) {
  const [from, to] = [change.from, change.to].map((value) => withUnit(value, unit));
  const [, number, shared] = from.match(/^([\d.,]+)( .+)$/) ?? [];
  return `${shared && to.endsWith(shared) ? number : from} → ${to}`;
}

// A metric's value, and whatever stands between that and its score.
function valueOf(metric) {
  if (metric.value === null) return metric.score !== null && metric.source && "none";
  const value = withUnit(metric.value, metric.unit);
  const ends = [...new Set(metric.counts_as?.map((end) => withUnit(end, metric.unit)))];
  const partial = `. It covers ${withUnit(metric.shown, "share")} of the sites or rounds, and so earns that share of its score`;
  return [
    value,
    ends.length > 1 && `. With what is missing it lies from ${ends.join(" to ")}, and the worse end is scored`,
    ends.length === 1 && ends[0] !== value && `, which is scored as ${ends[0]}`,
    metric.shown !== undefined && (metric.shown ? partial : ". It earns nothing without more evidence"),
  ].filter(Boolean).join("");
}

function sourceOf({ source, sources }) {
  if (source === "mixed" && sources) return sharesOf(sources);
  return source ? (SOURCES[source] ?? words(source)) : "no evidence";
}

const weightOf = ({ weight }) => (weight ? `${Number((100 * weight).toPrecision(3))}% of trust` : weight === 0 && "not counted");

// A pillar's or a notion's name and weight.
const titled = (name, node) => [words(name), " ", soft(weightOf(node))];

function pillarsView(report, isOpen) {
  const last = `last ${counted(report.window.rounds, "round")}`;
  const figure = (node, scope) => el("span", el("span.unseen", `${scope}: `), score(node.score, reachOf(report, node.score, node.bounds)));
  const line = (kind, label, meter, all, recent) =>
    el(kind, el("span", label), el("span", meter), figure(all, "all rounds"), figure(recent, last));

  const metricView = (name, metric, recent) => {
    const [value, lately] = [metric, recent].map(valueOf);
    const account = terms([
      ["Value", value],
      [`Last ${report.window.rounds}`, recent.score !== metric.score && (lately || sourceOf(recent))],
      ["Source", sourceOf(metric)],
      ["Scale", metric.scale],
      ["Weight", weightOf(metric)],
    ]);
    return el("div.metric", line("div.line", words(name), null, metric, recent), metric.description && el("p", metric.description), account);
  };
  const pillars = Object.entries(report.pillars).map(([name, pillar]) => {
    const recent = report.window.pillars[name];
    const notions = Object.entries(pillar.notions).map(([notionName, notion]) => [
      line("div.line.notion", titled(notionName, notion), null, notion, recent.notions[notionName]),
      Object.entries(notion.metrics).map(([key, metric]) => metricView(key, metric, recent.notions[notionName].metrics[key])),
    ]);
    const meter = scoreBar(pillar.score, reachOf(report, pillar.score, pillar.bounds));
    const label = [titled(name, pillar), !pillar.coverage && [" ", soft(`(${NOT_SHOWN})`)]];
    const details = el("details.pillar", line("summary.line", label, meter, pillar, recent), pillar.description && el("p", pillar.description), notions);
    details.dataset.pillar = name;
    details.open = isOpen(name);
    return details;
  });
  const rules = report.method?.join(" ") ?? "An earlier release made this report, and did not keep how each value becomes its score.";
  const hatching = isEarned(report) && " The hatched part of a bar is what full evidence could add.";
  return [
    el("div.line", el("h2", "Pillars"), el("span"), soft("all rounds"), soft(`last ${report.window.rounds}`)),
    pillars,
    el("p.soft.rules", rules, hatching),
  ];
}

// A field's name among the pillars.
const nameOf = (entry) => words(entry.name ?? entry.field);

function adviceView(report) {
  const changes = report.improvements.map((change) => {
    const others = Object.entries(change.set).slice(1).map(([field, value]) => `, with ${words(field)} ${raw(value)}`);
    return [
      [nameOf(change), change.site && `, with ${change.site} on the cleanest grid in use`],
      [fromTo(change, change.unit), others],
      `+${change.gain.toFixed(3)}`,
    ];
  });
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
      group.map((gap) => nameOf(gap) + (gap.partly_shown ? " (in part)" : "")).join(", "),
      group[0].reason ? remedy : el("code", remedy),
      ...(ranked ? [`+${gain(group).toFixed(3)}`] : []),
    ]);
  const stating = ["To state a value for it, give ", el("code", "--set"), " to ", el("code", "fedgauge report"), " or ", el("code", "rescore"), "."];
  const over = report.imported ? "This run was imported, so no call can add to it. " : report.finished && "This run is over, so the calls are for the next one. ";
  return [
    changes.length > 0 && [el("h2", "What would raise the score most"), table(["Change", "From → to", "Trust>"], changes)],
    missing.length > 0 && [
      el("h2", "Missing evidence"),
      over && el("p.soft", over, stating),
      table(["For", "It comes from", ...(ranked ? ["Could add>"] : [])], missing),
    ],
  ];
}
