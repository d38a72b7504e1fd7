// The incident that was chosen, and the dialog that accepts it as the new normal.

function chosenIncidentView(incident) {
  const button = (id, text) => Object.assign(el("button", text), { id, type: "button" });
  return [
    el("h2", incidentName(incident), " ", soft(incidentRounds(incident))),
    el("p", incident.summary),
    el(
      "p.controls",
      incident.sites.length > 0 && button("to-sites", incident.sites.length > 1 ? `Go to its ${counted(incident.sites.length, "site")}` : "Go to its site"),
      incident.last_round === null && button("to-accept", "Accept as the new normal"),
      linkTo(currentView().federation, "Back to the whole run"),
    ),
  ];
}

let accepting;

part("chosen").addEventListener("click", ({ target }) => {
  if (target.id === "to-sites") part("site-card").focus();
  if (target.id !== "to-accept") return;
  accepting = { federation: currentView().federation, incident: shownIncident };
  fill("accept-title", `Accept ${accepting.incident}?`);
  fill("refused");
  part("accept").showModal();
});

// The write token is asked for when it is needed, and is not kept. A service without write tokens takes the read token.
part("accept").addEventListener("submit", async (event) => {
  if (event.submitter.value !== "accept") return;
  event.preventDefault();
  const field = event.target.elements.token;
  const route = `incidents/${encodeURIComponent(accepting.incident)}/accept`;
  try {
    await request(...about(accepting.federation, route), { method: "POST", token: field.value || undefined });
    part("accept").close();
  } catch (error) {
    const needsToken = error.status === 401;
    fill("refused", !needsToken ? error.message : field.value ? "That token was not accepted." : "This needs the federation's write token.");
    field.parentElement.hidden &&= !needsToken;
    field.select();
  }
});
part("accept").addEventListener("close", ({ target }) => target.querySelector("form").reset());
