// Shows the snapshot that a saved report holds.

function showSaved({ report, trend, made_at, made_by }) {
  document.title = `${report.federation} · fedgauge`;
  part("federation").hidden = false;
  fill("connection", `Saved ${when(made_at)} by ${made_by}`);
  fill("heading", headingView(report, null));
  fill("alerts", alertsView(report, null));
  fill("tiles", tilesView(report, null));
  fill("incidents", incidentsView(report, Infinity));
  fill("variants", variantsView(report, null));
  fill("pillars", pillarsView(report, () => true));
  fill("phases", phasesView(report));
  fill("advice", adviceView(report));
  fill("sites", sitesView(report, Infinity));
  drawCharts(trend, null, Infinity, report.unmeasured ?? [], false);
}

showSaved(JSON.parse(part("snapshot").textContent));
