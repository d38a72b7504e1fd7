// Keeps the page current: it loads the view that the address names, again and again.

const POLL_MS = 1500;

function showOnly(section, title) {
  for (const id of ["notice", "overview", "federation", "own"]) part(id).hidden = id !== section;
  document.title = `${title} · fedgauge`;
}

function notice(title, ...content) {
  showOnly("notice", title);
  fill("notice", el("h1", title), content);
}

function askForToken() {
  const input = Object.assign(el("input"), { type: "password", pattern: "[ -~]+", required: true });
  const form = el("form.controls", el("label", "Read token ", input), el("button", "Open"));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    sessionStorage.setItem("token", input.value);
    refresh();
  });
  const wrong = sessionStorage.getItem("token") && el("p.poor", "That token was not accepted.");
  sessionStorage.removeItem("token");
  notice("This service needs a read token", wrong, form);
  fill("connection");
  fill("trouble");
  part("notice").querySelector("input").select();
}

// What the token may read. It is asked again after any failure, since the service may have been given other tokens.
let scope = null;

async function load(view) {
  scope ??= await get("scope", {});
  part("to-overview").hidden = Boolean(scope.site);
  if (scope.site) return loadOwnStatement(scope);
  return view.federation ? loadFederation(view) : loadOverview(view);
}

let turn = 0;
let timer;
let heard = null;
let failure = null;
let shownName = null;
let isLocked = false;

async function refresh() {
  const [ours, view, at] = [++turn, currentView(), Date.now()];
  clearTimeout(timer);
  if (document.hidden && heard) return;
  try {
    const { service, show, at: fetchedAt = at } = await load(view);
    if (ours !== turn) return;
    show();
    if (shownName !== null && shownName !== view.federation) {
      part("main").focus();
      scrollTo(0, 0);
    }
    [heard, failure, shownName, isLocked] = [{ service, at: fetchedAt }, null, view.federation, false];
  } catch (error) {
    if (ours !== turn) return;
    [failure, isLocked, scope, ownStatement] = [error.message, error.status === 401, null, null];
  }
  if (isLocked) askForToken();
  else {
    showLiveness(heard, failure);
    timer = setTimeout(refresh, POLL_MS);
  }
  part("sign-out").hidden = !sessionStorage.getItem("token");
}

part("sign-out").addEventListener("click", () => {
  sessionStorage.removeItem("token");
  location.reload();
});
for (const input of document.querySelectorAll("input[type=search]")) bindSearch(input);
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
// On its own clock, since a stalled service leaves a request hanging.
setInterval(() => isLocked || showLiveness(heard, failure), 1000);
refresh();
