// A federation's sites and regions: a page of them from the service, or those that a report holds.

const SITES_PER_PAGE = 25;
const DROPOUTS_NAMED = 20;
// The emissions come second, so that a phone shows them.
const SITE_COLUMNS = [
  ["Site", "site"],
  ["CO₂e>", "emissions_g", true],
  ["Energy>", "energy_kwh", true],
  ["Rounds>", "rounds", true],
  ["Dropouts>", "dropouts", true],
  ["Place", "region"],
  ["Hardware", "hardware"],
];

const siteName = (site) => site.name ?? site.node;
const amountCells = (emitted, used) => (used ? [grams(emitted), kwh(used)] : [soft(NOT_MEASURED), null]);

// `linked` may turn the name of a site into a link.
function siteRow(site, linked = (name) => name) {
  const labelled = (value, source) => (value ? [value, " ", soft(source && words(source))] : NONE);
  return [
    [linked(site.name ?? el("code", site.node)), !site.name && site.role !== site.node && [" ", soft(site.role)]],
    ...amountCells(site.emissions_g.total, site.energy_kwh.total),
    whole(site.rounds),
    site.dropouts ? whole(site.dropouts) : NONE,
    labelled(site.region, site.place_source),
    labelled(site.processors.map((processor) => processor.name).join(", "), site.hardware_source),
  ];
}

// Adds the rows with which the listed sites come to the total.
function withSums(made, remainder, total) {
  const row = (label, sum) => [label, ...amountCells(sum.emissions_g, sum.energy_kwh), null, sum.dropouts ? whole(sum.dropouts) : NONE, null, null];
  const rows = [remainder.sites > 0 && row(counted(remainder.sites, "other site"), remainder), row("All sites", total)];
  made.append(el("tfoot", [...table(SITE_COLUMNS.map(([heading]) => heading), rows.filter(Boolean)).tBodies[0].rows]));
  return scrolled("Sites", made);
}

// A variant does not know who dropped out.
function dropoutsView({ dropouts, dropouts_by_site: named }, most, more) {
  if (!dropouts || !named) return null;
  const listed = named.slice(0, most);
  const rest = dropouts - listed.reduce((sum, site) => sum + site.dropouts, 0);
  const parts = listed.map((site) => `${siteName(site)} (${whole(site.dropouts)})`);
  if (rest > 0) parts.push(`${whole(rest)} ${listed.length < named.length ? "at other sites" : "not put down to a site"}`);
  return el("p.dropouts", el("b", counted(dropouts, "dropout")), `: ${parts.join(", ")}. `, listed.length > 0 && more);
}

function regionsView(regions, total, label) {
  const hasCounts = regions.some((one) => "sites" in one);
  const rows = regions.map((one) => [
    label(one.region),
    ...amountCells(one.emissions_g, one.energy_kwh),
    total ? percent(one.emissions_g / total) : NONE,
    ...(hasCounts ? [whole(one.sites)] : []),
  ]);
  const columns = ["Region", "CO₂e>", "Energy>", "Share>", ...(hasCounts ? ["Sites now>"] : [])];
  return rows.length > 0 && [el("h2", "By region"), el("div.regions", scrolled("Regions", table(columns, rows)))];
}

// The sites that a report holds, which are its heaviest.
function sitesView(report) {
  if (!report.site_count) return null;
  const dropouts = new Map(report.dropouts_by_site?.map((site) => [site.node, site.dropouts]));
  const sites = report.sites.map((site) => ({ ...site, dropouts: site.role === "server" ? 0 : (dropouts.get(site.node) ?? 0) }));
  const less = (all, of) => Math.max(0, sites.reduce((left, site) => left - of(site), all));
  const total = { emissions_g: report.emissions_g.total, energy_kwh: report.energy_kwh.total, dropouts: report.dropouts_by_site ? report.dropouts : 0 };
  const remainder = {
    sites: report.site_count - sites.length,
    emissions_g: less(total.emissions_g, (site) => site.emissions_g.total),
    energy_kwh: less(total.energy_kwh, (site) => site.energy_kwh.total),
    dropouts: less(total.dropouts, (site) => site.dropouts),
  };
  const regions = Object.entries(report.regions)
    .map(([region, one]) => ({ region, emissions_g: one.emissions_g.total, energy_kwh: one.energy_kwh.total }))
    .sort((a, b) => b.emissions_g - a.emissions_g);
  return [
    el("h2", remainder.sites ? `The ${whole(sites.length)} heaviest of ${counted(report.site_count, "site")}` : "Sites"),
    dropoutsView(report, Infinity),
    withSums(table(SITE_COLUMNS.map(([heading]) => heading), sites.map((site) => siteRow(site))), remainder, total),
    regionsView(regions, total.emissions_g, (region) => region),
  ];
}

// What the address asks of the sites route.
function sitesChosen(options, incident) {
  const filters = { region: options.region, dropped_out: Boolean(options.dropped_out), incident: incident?.id };
  return { ...listingOf(options, SITE_COLUMNS, SITES_PER_PAGE), ...filters };
}

function sitesPageView(report, page, chosen) {
  const only = (changes, key, text) => linkWith({ region: "", dropped_out: "", incident: "", search: "", offset: 0, ...changes }, key, text);
  const filters = [chosen.incident && `of ${chosen.incident}`, chosen.region && `in ${chosen.region}`, chosen.dropped_out && "that dropped out"].filter(Boolean);
  const rows = page.sites.map((site) => siteRow(site, (name) => (site.energy_kwh.total ? siteStatementLink(report.federation, site, name) : name)));
  return [
    dropoutsView(report, DROPOUTS_NAMED, only({ dropped_out: "yes", sort: "-dropouts" }, "dropped out", "List these sites")),
    filters.length > 0 && el("p.alert", `Only the sites ${filters.join(" and ")}, with their figures over the whole run. `, only({}, "all", "Show all sites")),
    withSums(sortedTable(SITE_COLUMNS, rows, chosen), page.remainder, page.total),
    pagerView(chosen, page.sites.length, page.matching, "site"),
    page.total.energy_kwh > 0 && el("p.soft", "A site's name opens its own carbon statement, which names no other site."),
    regionsView(page.regions, page.total.emissions_g, (region) => only({ region }, `in ${region}`, region)),
  ];
}
