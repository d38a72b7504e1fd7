// The two charts. They are made once and given new data, so that a hover or a zoom outlives an update.

const colour = (name) => () => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Away from the pointer, the legend shows the latest values.
const legend = (format) => (plot, value, series, index) => {
  const shown = index === null ? plot.data[series]?.findLast((one) => one !== null) : value;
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
  new ResizeObserver(() => host.clientWidth && plot.setSize({ width: host.clientWidth, height: 220 })).observe(host);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw(true, true));
  return plot;
}

// At least 0.2 high, so that noise does not look like an event.
function scoreRange(_, low, high) {
  const top = Math.max(0.2, Math.min(Math.ceil(high * 20 + 0.2) / 20, Math.max(1, high)));
  return [Math.max(0, Math.min(Math.floor(low * 20 - 0.2) / 20, top - 0.2)), top];
}

let charts;

function drawCharts(trend, closedRound, sameFederation) {
  const dashed = [5, 4];
  charts ??= {
    scores: chart(
      document.getElementById("score-chart"),
      [["trust", "blue"], ["overall", "blue", dashed], ["sustainability", "good"], ["overall", "good", dashed]],
      { range: scoreRange, format: decimals, size: 44 },
    ),
    emissions: chart(
      document.getElementById("emission-chart"),
      [["computing", "amber"], ["uplink", "violet"], ["downlink", "blue"]],
      { range: (_, low, high) => [0, 1.1 * high || 1], format: grams, size: 64 },
    ),
  };
  const columns = {
    scores: [trend.window_trust, trend.cumulative_trust, trend.window_sustainability, trend.cumulative_sustainability],
    // A round that has only begun would look like a fall.
    emissions: [trend.compute_g, trend.uplink_g, trend.downlink_g].map((column) =>
      column.map((value, index) => (trend.round[index] > closedRound && index > 0 ? null : value)),
    ),
  };
  for (const [name, plot] of Object.entries(charts)) {
    const [shown, { min, max }] = [plot.data[0], plot.scales.x];
    const zoomed = sameFederation && shown.length > 1 && (min > shown[0] || max < shown.at(-1));
    plot.setData([trend.round, ...columns[name]]);
    plot.setLegend({ idx: plot.cursor.idx ?? null });
    if (zoomed) plot.setScale("x", { min, max });
  }
}
