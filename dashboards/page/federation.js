// A federation's page: fetching what its address asks for, and showing it.

// A newly saved variant shows in the report alone, so that is fetched this often even if nothing has arrived.
const REPORT_MS = 10_000;
const ROUNDS_AROUND_INCIDENT = 10;

const answers = new Map();

// The answer to a request, which is made again only if it or `version` has changed since the last use of `slot`.
async function cached(slot, version, ...asked) {
  const key = JSON.stringify([version, asked]);
  if (answers.get(slot)?.key === key) return answers.get(slot).answer;
  const answer = await get(...asked);
  answers.set(slot, { key, answer });
  return answer;
}

function roundsIn(options, lastRound) {
  const ends = [numberIn(options.first) || 1, numberIn(options.last) || lastRound].map((end) => Math.max(1, Math.min(end, lastRound)));
  return { first: Math.min(...ends), last: Math.max(...ends) };
}

// An incident's rounds with some on either side, to compare them with, and its sites.
function incidentLink(incident, ...content) {
  const [first, last] = [incident.first_round - ROUNDS_AROUND_INCIDENT, incident.last_round && incident.last_round + ROUNDS_AROUND_INCIDENT];
  const href = addressOf(currentView().federation, { incident: incident.id, first: Math.max(1, first), last });
  return Object.assign(el("a", content), { href });
}

// Fetches a federation or a variant, and returns the service's state and a function that shows it.
async function loadFederation({ federation: name, options }) {
  const base = name.replace(/@[^@]*$/, "");
  const { federations, service } = await get("overview", { federation: name });
  const listed = federations[0] ?? (base && base !== name && (await get("overview", { federation: base })).federations[0]);
  if (!listed) {
    const hint = el("p", "No event has arrived under this name yet. ", linkTo("", "See all federations"), ".");
    return { service, show: () => notice(`Waiting for ${name}`, hint) };
  }
  // A restart may bring another profile, window or budget.
  const version = [service.started_at, { ...listed, alerts: null }];
  const report = await cached("report", [version, Math.floor(Date.now() / REPORT_MS)], ...about(listed.federation, "report"));
  const rounds = roundsIn(options, Math.max(listed.last_round, report.last_round));
  const trend = cached("trend", version, ...about(listed.federation, "trend", rounds));

  if (listed.federation === name) {
    const incident = report.incidents.find((one) => one.id === options.incident);
    const chosen = sitesChosen(options, incident);
    const [points, sites] = await Promise.all([trend, cached("sites", version, ...about(name, "sites", chosen))]);
    return { service, show: () => showFederation({ report, trend: points, rounds, listed, incident, sites, chosen, options }) };
  }
  const original = { report, trend: await trend };
  if (!report.variants.some((one) => one.federation === name)) {
    const hint = el("p", linkTo(base, base), " has no saved rescoring of that name.");
    return { service, show: () => notice(`There is no ${name}`, hint) };
  }
  const own = await Promise.all([cached("variant", 0, ...about(name, "report")), cached("variant's trend", 0, ...about(name, "trend", rounds))]);
  return { service, show: () => showFederation({ report: own[0], trend: own[1], rounds, original, options }) };
}

let shownIncident;
let shownRounds;

// A variant has an `original`, with the report and the trend of its federation, and no `listed` or `sites`.
function showFederation({ report, trend, rounds, options, listed = null, incident, sites, chosen, original }) {
  const opened = new Set([...document.querySelectorAll("details[open]")].map((node) => node.dataset.pillar));
  const run = original?.report ?? report;
  showOnly("federation", report.federation);
  // Neither a variant nor a run without energy has a statement.
  const hasStatement = listed && !isUnmeasured(report, "total");
  fill("heading", headingView(report, listed), hasStatement && statementLinks(report.federation));
  fill("alerts", alertsView(report, listed?.alerts ?? null));
  fill("tiles", tilesView(report, listed?.forecast ?? null));
  fill("assumption", assumptionView(report));
  fill("chosen", incident && chosenIncidentView(incident));
  fill("incidents", incidentsView(report, options.incidents ? Infinity : INCIDENTS_SHOWN, incidentLink));
  fill("variants", variantsView(run, report.federation));
  fill("pillars", pillarsView(report, (name) => opened.has(name)));
  fill("phases", phasesView(report));
  fill("footprint", footprintView(report));
  fill("advice", adviceView(report));
  part("site-controls").hidden = !sites;
  fill("sites", sites ? sitesPageView(report, sites, chosen) : sitesView(report));
  drawCharts({
    trend,
    original: original && { trend: original.trend, closedRound: closedRound(run) },
    rounds,
    closedRound: closedRound(report),
    unmeasured: report.unmeasured ?? [],
    incidents: report.incidents ?? [],
    mark: incidentLink,
    onZoom: zoomTo,
  });
  showZoom(rounds, options, run.last_round);
  if (incident && incident.id !== shownIncident) part("chosen").focus();
  shownIncident = incident?.id;
}

const zoomTo = (first, last) => location.assign(addressWith({ first, last }));

function showZoom(rounds, options, lastRound) {
  const [form, asked] = [part("zoom"), JSON.stringify([options.first, options.last])];
  for (const end of ["first", "last"]) {
    form.elements[end].placeholder = end === "first" ? 1 : lastRound;
    // What is being typed stays.
    if (asked !== shownRounds) form.elements[end].value = options[end] ? rounds[end] : "";
  }
  shownRounds = asked;
  fill("unzoom", (options.first || options.last) && linkWith({ first: 0, last: 0 }, "all", "All rounds"));
}

part("zoom").addEventListener("submit", (event) => {
  event.preventDefault();
  zoomTo(event.target.elements.first.valueAsNumber, event.target.elements.last.valueAsNumber);
});

part("save-sites").addEventListener("click", async () => {
  const { federation, options } = currentView();
  const incident = shownIncident && { id: shownIncident };
  try {
    const reply = await request(...about(federation, "sites", { ...sitesChosen(options, incident), format: "csv" }));
    const href = URL.createObjectURL(await reply.blob());
    Object.assign(el("a"), { href, download: `${federation}-sites.csv` }).click();
    URL.revokeObjectURL(href);
    fill("unsaved");
  } catch (error) {
    fill("unsaved", `Not saved. ${error.message}`);
  }
});
