// The two charts. They are made once and given new data, so that a hover or a zoom outlives an update.

const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Away from the pointer, the legend shows the latest values.
const legend = (format) => (plot, value, series, index) => {
  const shown = index === null ? plot.data[series]?.findLast((one) => typeof one === "number") : value;
  return shown === null || shown === undefined ? NONE : format(shown);
};

function chart(host, lines, { range, format, size }) {
  const axis = { stroke: colour("soft"), grid: { stroke: colour("line"), width: 1 }, ticks: { show: false } };
  const steps = Array.from({ length: 24 }, (_, i) => [1, 2, 5][i % 3] * 10 ** Math.floor(i / 3));
  const options = {
    width: host.clientWidth,
    height: 220,
    legend: { markers: { dash: (_, series) => (lines[series - 1]?.[2] ? "dashed" : "solid") } },
    scales: { x: { time: false }, y: { range } },
    axes: [
      { ...axis, size: 28, space: 70, incrs: steps, grid: { show: false } },
      { ...axis, size, values: (_, ticks) => ticks.map(format) },
    ],
    series: [
      { label: "round", value: legend(whole) },
      ...lines.map(([label, name, dash]) => ({
        label,
        dash,
        stroke: colour(name),
        width: dash ? 1.25 : 2,
        points: { show: (plot) => plot.data[0].length === 1 },
        value: legend(format),
      })),
    ],
  };
  const plot = new uPlot(options, [[], ...lines.map(() => [])], host);
  const resizing = new ResizeObserver(() => host.clientWidth && plot.setSize({ width: host.clientWidth, height: 220 }));
  resizing.observe(host);
  plot.hooks.destroy = [() => resizing.disconnect()];
  return plot;
}

// The score axis covers at least 0.2, so that noise does not look like an event.
function scoreRange(_, low, high) {
  const top = Math.max(0.2, Math.min(Math.ceil(high * 20 + 0.2) / 20, Math.max(1, high)));
  return [Math.max(0, Math.min(Math.floor(low * 20 - 0.2) / 20, top - 0.2)), top];
}

let charts;
let withOriginal;

matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const plot of Object.values(charts ?? {})) plot.redraw(true, true);
});

function makeCharts() {
  const [label, dash] = [withOriginal ? "original" : "overall", [5, 4]];
  return {
    scores: chart(
      document.getElementById("score-chart"),
      [["trust", "blue"], [label, "blue", dash], ["sustainability", "good"], [label, "good", dash]],
      { range: scoreRange, format: decimals, size: 44 },
    ),
    emissions: chart(
      document.getElementById("emission-chart"),
      withOriginal ? [["CO₂e", "amber"], [label, "amber", dash]] : [["computing", "amber"], ["uplink", "violet"], ["downlink", "blue"]],
      { range: (_, low, high) => [0, 1.1 * high || 1], format: grams, size: 64 },
    ),
  };
}

function ownColumns(trend, closedRound, unmeasured) {
  // An open round's emissions are left out, since they would look like a fall.
  const closed = (column) => column.map((value, index) => (trend.round[index] > closedRound && index > 0 ? null : value));
  const line = (column, ...phases) => (phases.every((phase) => unmeasured.includes(phase)) ? column.map(() => null) : closed(column));
  const computing = line(trend.compute_g, "training", "aggregation", "evaluation");
  return {
    scores: [trend.round, trend.window_trust, trend.cumulative_trust, trend.window_sustainability, trend.cumulative_sustainability],
    emissions: [trend.round, computing, line(trend.uplink_g, "uplink"), line(trend.downlink_g, "downlink")],
  };
}

// Aligns a variant's trend with its original's, which need not have points at the same rounds.
function pairedColumns(variant, original) {
  const paired = (column) => [variant, original].map((trend) => [trend.round, column(trend)]);
  const total = (trend) => trend.compute_g.map((value, index) => value + trend.uplink_g[index] + trend.downlink_g[index]);
  return {
    scores: uPlot.join([...paired((trend) => trend.window_trust), ...paired((trend) => trend.window_sustainability)]),
    emissions: uPlot.join(paired(total)),
  };
}

// `original` is the trend to draw beside a variant's.
function drawCharts(trend, original, closedRound, unmeasured, sameFederation) {
  if (withOriginal !== Boolean(original)) {
    for (const plot of Object.values(charts ?? {})) plot.destroy();
    withOriginal = Boolean(original);
    charts = makeCharts();
  }
  const columns = original ? pairedColumns(trend, original) : ownColumns(trend, closedRound, unmeasured);
  for (const [name, plot] of Object.entries(charts)) {
    const [shown, { min, max }] = [plot.data[0], plot.scales.x];
    const zoomed = sameFederation && shown.length > 1 && (min > shown[0] || max < shown.at(-1));
    plot.setData(columns[name]);
    plot.setLegend({ idx: plot.cursor.idx ?? null });
    if (zoomed) plot.setScale("x", { min, max });
  }
}
