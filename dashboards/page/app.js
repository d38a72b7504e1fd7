// Fetches the JSON and keeps the page current.

const POLL_MS = 1500;
const VARIANTS_POLL_MS = 10_000;

function notice(...content) {
  part("notice").hidden = !content.length;
  part("federation").hidden = content.length > 0;
  fill("notice", content);
}

let shown = null;

// With a variant, `original` has the report and the trend of its federation.
function show({ report, trend, forecast = null, alerts = null, listed = null, original = null }) {
  const opened = new Set([...document.querySelectorAll("details[open]")].map((node) => node.dataset.pillar));
  notice();
  document.title = `${report.federation} · fedgauge`;
  fill("heading", headingView(report, listed));
  fill("alerts", alertsView(report, alerts));
  fill("tiles", tilesView(report, forecast));
  fill("incidents", incidentsView(report));
  fill("variants", variantsView(original?.report ?? report, report.federation));
  fill("pillars", pillarsView(report, (name) => opened.has(name)));
  fill("phases", phasesView(report));
  fill("advice", adviceView(report));
  fill("sites", sitesView(report));
  const closedRound = report.last_round - report.round_open;
  if (trend !== shown?.trend || original?.trend !== shown.original?.trend) {
    drawCharts(trend, original?.trend, closedRound, report.unmeasured ?? [], shown?.report.federation === report.federation);
  }
  shown = { report, trend, original };
}

class NeedsToken extends Error {}

async function get(route) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const reply = await fetch(`v1/${route}`, { headers, signal: AbortSignal.timeout(60_000) });
  if (reply.status === 401) throw new NeedsToken();
  if (!reply.ok) throw new Error((await reply.json()).detail);
  return reply.json();
}

function askForToken() {
  const input = Object.assign(el("input"), { type: "password", ariaLabel: "Read token", pattern: "[ -~]+" });
  const form = el("form", input, el("button", "Open"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", input.value);
    refresh();
  });
  const wrong = sessionStorage.getItem("token") && el("p.poor", "That token was not accepted.");
  notice(el("h2", "This service needs its read token"), wrong, form);
}

function wanted() {
  try {
    return decodeURIComponent(location.hash.slice(1));
  } catch {
    return location.hash.slice(1);
  }
}

let loaded = {};
let saved = {};
let turn = 0;
let timer;

async function parts(name, ...routes) {
  const fetched = routes.map(async (route) => [route, await get(`federations/${encodeURIComponent(name)}/${route}`)]);
  return Object.fromEntries(await Promise.all(fetched));
}

// The report and the charts cost the service most, so they are fetched when something has arrived.
// A newly saved variant shows in the report alone.
async function current(listed) {
  const changed = JSON.stringify(listed) !== JSON.stringify(loaded.listed);
  if (!changed && Date.now() - loaded.at < VARIANTS_POLL_MS) return loaded;
  const fetched = await parts(listed.federation, "report", ...(changed ? ["trend", "forecast"] : []));
  return { ...loaded, ...fetched, listed, at: Date.now() };
}

async function update(ours) {
  const [federations, alerts] = await Promise.all([get("federations"), get("alerts")]);
  const newest = federations.toSorted((a, b) => (b.last_event_at ?? "").localeCompare(a.last_event_at ?? ""))[0];
  const name = wanted() || shown?.report.federation || newest?.federation;
  const find = (federation) => federations.find((row) => row.federation === federation);
  const listed = find(name) ?? find(name?.replace(/@[^@]*$/, ""));
  const next = listed ? await current(listed) : loaded;
  const isVariant = listed && !find(name) && next.report.variants.some((one) => one.federation === name);
  const variant = isVariant && saved.report?.federation !== name ? await parts(name, "report", "trend") : saved;
  if (ours !== turn) return;
  [loaded, saved] = [next, variant];
  fill("federations", federationsView(federations, alerts, listed?.federation));
  if (isVariant) show({ ...saved, original: loaded });
  else if (find(name)) show({ ...loaded, alerts: alerts.filter((alert) => alert.federation === name) });
  else if (name) notice(el("h2", "Waiting for ", name), el("p.soft", "No event has arrived under this name yet."));
  else notice(el("h2", "No federations yet"), el("p.soft", "Add a Collector to your training loop, or run ", el("code", "fedgauge demo"), "."));
}

async function refresh() {
  const ours = ++turn;
  let trouble = "";
  clearTimeout(timer);
  try {
    if (!document.hidden || !shown) await update(ours);
  } catch (error) {
    if (error instanceof NeedsToken) askForToken();
    else trouble = error instanceof TypeError ? "no connection" : error.message;
  }
  if (ours !== turn) return;
  part("connection").className = trouble && "poor";
  part("connection").textContent = trouble ? `Not live: ${trouble}` : "live";
  timer = setTimeout(refresh, POLL_MS);
}

addEventListener("hashchange", refresh);
refresh();
