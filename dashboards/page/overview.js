// The list of all federations.

function linkTo(name, ...content) {
  return Object.assign(el("a", content), { href: `#${encodeURIComponent(name)}` });
}

function federationsView(federations, alerts, current) {
  return federations.map((row) => {
    const firing = alerts.some((alert) => alert.federation === row.federation && alert.state === "firing");
    const mark = firing ? el("span.poor", "▲ ") : row.finished ? soft("✓ ") : el("span.good", "● ");
    const link = linkTo(row.federation, mark, row.federation);
    link.title = firing ? "An alert is firing" : row.finished ? "Finished" : "Running";
    if (row.federation === current) link.setAttribute("aria-current", "page");
    return link;
  });
}
