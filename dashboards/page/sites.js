// The table of a federation's sites.

const SITES_SHOWN = 200;

function sitesView(report, most = SITES_SHOWN) {
  const labelled = (value, source) => (value ? [value, " ", soft(source)] : NONE);
  const rows = report.sites.slice(0, most).map((site) => [
    site.name ?? [el("code", site.node), " ", soft(site.role)],
    labelled(site.region, site.place_source),
    labelled(site.processors.map((processor) => processor.name).join(", "), site.hardware_source),
    whole(site.rounds),
    ...(site.energy_kwh.total ? [kwh(site.energy_kwh.total), grams(site.emissions_g.total)] : [null, soft(NOT_MEASURED)]),
  ]);
  const title = rows.length < report.site_count ? `The ${rows.length} heaviest of ${whole(report.site_count)} sites` : "Sites";
  const columns = ["Site", "Place", "Hardware", "Rounds>", "Energy>", "CO₂e>"];
  return rows.length > 0 && [el("h2", title), el("div.scroll", table(columns, rows))];
}
