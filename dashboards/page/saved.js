// Shows the snapshot that a saved report holds.

function showSaved({ report, trend, made_at, made_by, options = [], without_options = null }) {
  document.title = `${report.federation} · fedgauge`;
  part("federation").hidden = false;
  fill("connection", `Saved ${when(made_at)} by ${made_by}`);
  fill("heading", headingView(report, null));
  fill("alerts", alertsView(report, null));
  fill("tiles", tilesView(report, null));
  fill("assumption", assumptionView(report));
  fill("changes", report.variant ? whatIfView(report) : optionsView(report, options, without_options));
  fill("run", runView(report));
  fill("scores", scoresView(report));
  fill("phases", phasesView(report));
  fill("footprint", footprintView(report));
  fill("incidents", incidentsView(report, Infinity) || noIncidentsView(report));
  fill("moved", movedView(report));
  fill("variants", variantsView(report, null));
  fill("pillars", pillarsView(report, () => true));
  fill("advice", adviceView(report));
  fill("method", methodView(report));
  fill("sites", sitesView(report));
  drawCharts({ trend, closedRound: closedRound(report), unmeasured: report.unmeasured ?? [], incidents: report.incidents ?? [] });
}

addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});

showSaved(JSON.parse(part("snapshot").textContent));
