// Asking the service, and saying whether what it last answered is still live.

// A healthy service's figures are up to about 5 s old by the time that the page asks again.
const LIVE_SECONDS = 8;

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function request(route, options, { token = sessionStorage.getItem("token"), method } = {}) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const signal = AbortSignal.timeout(60_000);
  const reply = await fetch(`v1/${route}?${queryOf(options)}`, { method, headers, signal }).catch(() => {
    throw new Error(signal.aborted ? "The service does not answer." : "There is no connection to the service.");
  });
  if (reply.ok) return reply;
  // A proxy's own error page is not JSON.
  const { detail } = (await reply.json().catch(() => null)) ?? {};
  throw new Refusal(reply.status, typeof detail === "string" ? detail : `The service, or a proxy before it, answered ${reply.status}.`);
}

const get = async (route, options) => (await request(route, options)).json();
// The name goes in the query, since a browser would take ".." for a step in the path.
const about = (name, route, options) => [`federations/-/${route}`, { ...options, name }];

function duration(seconds) {
  const [unit, size] = [["day", 86_400], ["hour", 3600], ["minute", 60]].find(([, size]) => seconds >= 2 * size) ?? ["second", 1];
  return counted(Math.floor(seconds / size), unit);
}

// `heard` is the service's state that came with the figures on show, and when that was asked for.
function whyNotLive(heard, failure) {
  if (!heard) return failure ?? "Waiting for the service.";
  if (!heard.service) return failure;
  const { causes, waiting_batches: waiting, age_seconds, has_caught_up } = heard.service;
  const silence = (Date.now() - heard.at) / 1000;
  const age = age_seconds + silence;
  const reason = failure ?? Object.values(causes).join(" ");
  if (!reason && has_caught_up && age < LIVE_SECONDS) return null;
  const lag = waiting ? `Batches that wait to be counted: ${whole(waiting)}.` : "The service is catching up.";
  const why = reason || (has_caught_up && silence > age_seconds ? "The service does not answer." : lag);
  return `${why} The figures are ${has_caught_up ? "" : "at least "}${duration(age)} old.`;
}

function showLiveness(heard, failure) {
  const trouble = whyNotLive(heard, failure);
  // A site's token is not told the service's state, so its statement has only the time at which it was fetched.
  const state = heard && (heard.service ? stateMark("running", "live") : `Fetched ${when(`${new Date(heard.at).toISOString().slice(0, 19)}Z`)}`);
  fill("connection", trouble ? el("b.poor", "Not live") : state);
  fill("trouble", trouble);
}
