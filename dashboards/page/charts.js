// The two charts. They are made once and given new data, so that a hover outlives an update.

const CHART_HEIGHT = 236;
const INCIDENTS_MARKED = 50;
const DOTS_UP_TO = 40;

const closedRound = (report) => report.last_round - report.round_open;

let charts;
let drawn; // what drawCharts was last given
let points; // by round: what its point stands for

const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Away from the pointer, the legend is of the latest closed round.
function pointShown(plot, index) {
  const closed = plot.data[0].findLastIndex((round) => round <= drawn.closedRound);
  return index ?? (closed < 0 ? plot.data[0].length - 1 : closed);
}

const legend = (format) => (plot, _, series, index) => {
  const value = plot.data[series]?.[pointShown(plot, index)];
  return typeof value === "number" ? format(value) : NONE;
};

function pointLabel(round) {
  const { first, count, at } = points.get(round);
  if (count > 1) return `${whole(first)} to ${whole(round)}`;
  return [whole(round), at?.replace("T", " ").replace("Z", " UTC"), round > drawn.closedRound && "still open"].filter(Boolean).join(", ");
}

function chart(host, lines, { range, format, size }) {
  const axis = { stroke: colour("soft"), grid: { stroke: colour("line"), width: 1 }, ticks: { show: false } };
  const steps = Array.from({ length: 24 }, (_, i) => [1, 2, 5][i % 3] * 10 ** Math.floor(i / 3));
  const markers = { stroke: (_, series) => `var(--${lines[series - 1][1]})`, dash: (_, series) => (lines[series - 1][2] ? "dashed" : "solid") };
  const options = {
    width: host.clientWidth,
    height: CHART_HEIGHT,
    padding: [20, 20, 0, 0],
    legend: { markers },
    cursor: { drag: { x: Boolean(drawn.onZoom), setScale: false, dist: 4 }, bind: { dblclick: () => () => drawn.onZoom?.() } },
    scales: { x: { time: false, range: roundRange }, y: { range } },
    axes: [
      { ...axis, size: 28, space: 70, incrs: steps, grid: { show: false }, values: (_, ticks) => ticks.map(whole) },
      { ...axis, size, values: (_, ticks) => ticks.map(format) },
    ],
    series: [
      { label: "round", value: legend(pointLabel) },
      ...lines.map(([label, name, dash]) => ({
        label,
        dash,
        stroke: colour(name),
        width: dash ? 1.25 : 2,
        points: { show: (plot) => plot.data[0].length <= DOTS_UP_TO, size: 5, fill: colour(name) },
        value: legend(format),
      })),
    ],
    hooks: { setSelect: [zoomToSelection] },
  };
  const plot = new uPlot(options, [[], ...lines.map(() => [])], host);
  plot.over.append(el("div.marks"));
  host.append(el("p.soft.caption"));
  if (drawn.onZoom) host.onkeydown = (event) => stepCursor(plot, event);
  return plot;
}

function roundRange() {
  const all = [...points.keys()];
  const { first = Math.min(...all.map((round) => points.get(round).first)), last = Math.max(...all) } = drawn.rounds ?? {};
  return first < last ? [first, last] : all.length ? [first - 1, last + 1] : [0, 1];
}

// The score axis covers at least 0.2, so that noise does not look like an event.
function scoreRange(_, low, high) {
  const top = Math.max(0.2, Math.min(Math.ceil(high * 20 + 0.2) / 20, Math.max(1, high)));
  return [Math.max(0, Math.min(Math.floor(low * 20 - 0.2) / 20, top - 0.2)), top];
}

function zoomToSelection(plot) {
  const { left, width } = plot.select;
  plot.setSelect({ width: 0, height: 0 }, false);
  if (width) drawn.onZoom(Math.round(plot.posToVal(left, "x")), Math.round(plot.posToVal(left + width, "x")));
}

function stepCursor(plot, event) {
  const [rounds, now] = [plot.data[0], pointShown(plot, plot.cursor.idx)];
  const next = { ArrowLeft: now - 1, ArrowRight: now + 1, Home: 0, End: rounds.length - 1 }[event.key];
  if (event.altKey || event.metaKey || !(next in rounds)) return;
  event.preventDefault();
  plot.setCursor({ left: plot.valToPos(rounds[next], "x"), top: 0 });
}

// A band over each incident's rounds, and above it a mark, which on the live page is a link.
function marksView({ incidents = [], mark = (_, content) => el("span", content) }) {
  const [from, to] = roundRange();
  const place = (round) => (100 * (Math.min(to, Math.max(from, round)) - from)) / (to - from);
  const visible = incidents.filter((one) => one.first_round <= to && (one.last_round ?? to) >= from);
  return byUrgency(visible)
    .slice(0, INCIDENTS_MARKED)
    .map((one) => {
      const label = `${words(one.name)}, from round ${whole(one.first_round)}`;
      // The list of incidents has the same links for the keyboard.
      const band = el(`div.${severityTone(one)}`, Object.assign(mark(one, "▼"), { title: label, tabIndex: -1 }));
      band.style.left = `${place(one.first_round)}%`;
      band.style.right = `${100 - place(one.last_round ?? to)}%`;
      return band;
    });
}

function makeCharts() {
  const [label, dash] = [drawn.original ? "original" : "all rounds", [5, 4]];
  return {
    scores: chart(
      part("score-chart"),
      [["recent trust", "blue"], [label, "blue", dash], ["recent sustainability", "good"], [label, "good", dash]],
      { range: scoreRange, format: decimals, size: 44 },
    ),
    emissions: chart(
      part("emission-chart"),
      drawn.original ? [["CO₂e", "amber"], [label, "amber", dash]] : [["computing", "amber"], ["uplink", "violet"], ["downlink", "blue"]],
      { range: (_, low, high) => [0, 1.1 * high || 1], format: grams, size: 64 },
    ),
  };
}

// An open round's emissions are left out, since they would look like a fall.
const whileClosed = ({ trend, closedRound }, column) => column.map((value, index) => (trend.round[index] > Math.max(1, closedRound) ? null : value));

function ownColumns(run) {
  const { trend, unmeasured } = run;
  const line = (column, ...phases) => (phases.every((phase) => unmeasured.includes(phase)) ? column.map(() => null) : whileClosed(run, column));
  const computing = line(trend.compute_g, "training", "aggregation", "evaluation");
  return {
    scores: [trend.round, trend.window_trust, trend.cumulative_trust, trend.window_sustainability, trend.cumulative_sustainability],
    emissions: [trend.round, computing, line(trend.uplink_g, "uplink"), line(trend.downlink_g, "downlink")],
  };
}

// Aligns a variant's trend with its original's, which need not have points at the same rounds.
function pairedColumns(variant) {
  const paired = (column) => [variant, variant.original].map((run) => [run.trend.round, column(run.trend, run)]);
  const total = (trend, run) => whileClosed(run, trend.compute_g.map((value, index) => value + trend.uplink_g[index] + trend.downlink_g[index]));
  return {
    scores: uPlot.join([...paired((trend) => trend.window_trust), ...paired((trend) => trend.window_sustainability)]),
    emissions: uPlot.join(paired(total)),
  };
}

function pointsOf(trend) {
  return trend.round.map((round, index) => {
    const count = trend.rounds[index];
    return [round, { count, first: index && count > 1 ? trend.round[index - 1] + 1 : round - count + 1, at: trend.at?.[index] }];
  });
}

function captionOf(name) {
  const most = Math.max(...[...points.values()].map((point) => point.count));
  if (most <= 1) return "";
  const merged = `Each point is the ${name === "scores" ? "lowest" : "mean"} of up to ${whole(most)} rounds.`;
  return drawn.onZoom ? `${merged} Drag across the chart for single rounds and their times.` : merged;
}

// Beside a variant, `original` has its federation's `trend` and `closedRound`. The live page also gives the `rounds` on
// show, the `mark` that links to an incident, and `onZoom`, which is called with the first and the last round of a selection.
function drawCharts(given) {
  const isNew = !drawn || Boolean(drawn.original) !== Boolean(given.original);
  const isSame = !isNew && given.trend === drawn.trend && given.original?.trend === drawn.original?.trend && given.closedRound === drawn.closedRound;
  drawn = given;
  points = new Map([given.original?.trend, given.trend].filter(Boolean).flatMap(pointsOf));
  if (isNew) {
    for (const plot of Object.values(charts ?? {})) {
      plot.root.nextSibling.remove();
      plot.destroy();
    }
    charts = makeCharts();
  }
  const columns = given.original ? pairedColumns(given) : ownColumns(given);
  for (const [name, plot] of Object.entries(charts)) {
    fill(plot.over.querySelector(".marks"), marksView(given));
    fill(plot.root.nextSibling, captionOf(name));
    if (isSame) continue;
    plot.setData(columns[name]);
    plot.setLegend({ idx: plot.cursor.idx ?? null });
  }
}

// Gives the charts the present width and colours.
function fitCharts() {
  for (const plot of Object.values(charts ?? {})) {
    const width = plot.root.parentElement.clientWidth;
    if (width) plot.setSize({ width, height: CHART_HEIGHT });
    plot.redraw(true, true);
  }
}

new ResizeObserver(fitCharts).observe(part("score-chart"));
for (const media of ["(prefers-color-scheme: dark)", "print"]) matchMedia(media).addEventListener("change", fitCharts);
