// A plan's layers, figures, tables and pop-up; and those of a change between two, which has verdicts.

const GROUNDS = ["measured", "predicted"];
const planLimit = ({ summary, unit }) => `above ${withUnit(exact(summary.threshold_db), unit)}`;
const planChance = (view, raster, i) => normal((raster.value[i] - view.summary.threshold_db) / raster.std[i]);
const km2 = (value) => areaText(1e6 * value);

function planLayers(view, raster) {
  const grounds = [["repeating-linear-gradient(135deg,#888 0 4px,#ddd 4px 6px)", "predicted ground"], ...(view.summary.measured.area_km2 ? [["#888", "measured ground"]] : [])];
  const classed = (heading, classes, valueOf, others = []) => {
    const pixel = classing(classes.breaks, classes.colors.map(pixelOf), pixelOf(data.colors.noService), 0);
    return { legend: () => legend(`${heading}, ${classes.unit}`, [...classEntries(classes), ...others, ...grounds]), colorOf: (i) => pixel(valueOf(i)) };
  };
  const listed = (heading, colors, entries, numberOf) => {
    const pixels = colors.map(pixelOf);
    return { legend: () => legend(heading, [...entries, ...grounds]), colorOf: (i) => pixels[numberOf(i)] ?? 0 };
  };
  const spread = classed("Standard deviation", view.spreadClasses, (i) => raster.std[i]);
  if (view.verdicts) {
    return {
      "Change": classed(`Predicted change in ${view.name}`, view.classes, (i) => raster.value[i], [[data.colors.noService, "no site left in reach"]]),
      "Clear changes": listed("Beyond its uncertainty", view.verdicts.map(([, color]) => color), view.verdicts.map(([name, color]) => [color, name]), (i) => raster.number[i]),
      "Uncertainty": spread,
    };
  }
  const servers = view.largestServers.map((own) => [view.serverColors[own], view.servers[own]]);
  return {
    [view.name === "level" ? "Level" : view.name]: classed(`Strongest ${view.name}`, view.classes, (i) => raster.value[i]),
    "Coverage probability": classed(`Chance of ${planLimit(view)}`, view.probabilityClasses, (i) => 100 * planChance(view, raster, i)),
    "Uncertainty": spread,
    "Server": listed("Likeliest server of covered ground", view.serverColors, servers, (i) => (raster.value[i] > view.summary.threshold_db ? raster.number[i] : -1)),
  };
}

function planOverlays(view) {
  const ranks = view.candidates.map((at, rank) => L.marker(latLng(at), { icon: badge(rank + 1) }).bindTooltip(make("span", {}, view.summary.candidates[rank].cell_id)));
  return { "Sites": [L.layerGroup(view.sites.map(siteMarker)), true], ...(ranks.length && { "Candidates": [L.layerGroup(ranks), true] }) };
}

function planFigures(view) {
  const { summary } = view;
  const card = (id, headline, kind, text) => figure(id, headline, kind === "measured" && !view.verdicts ? kind : "expected", text);
  const areas = GROUNDS.filter((kind) => summary[kind].area_km2).map((kind) => {
    const own = summary[kind];
    if (!view.verdicts) return card(`${kind}-ground`, km2(own.covered_km2), kind, `of ${km2(own.area_km2)} of ${kind} ground should be ${planLimit(view)}; the level is known to ${amount(own.median_std_db)} dB`);
    return card(`${kind}-ground`, `+${km2(own.gained_km2)}, −${km2(own.lost_km2)}`, kind, `of ${km2(own.area_km2)} of ${kind} ground should come ${planLimit(view)}, and fall under it`);
  });
  const route = summary.route && GROUNDS.map((kind) => `${amount(summary.route[kind].covered_km)} of ${amount(summary.route[kind].length_km)} km on ${kind} ground`);
  return [...areas, route && card("route", percent(GROUNDS.reduce((sum, kind) => sum + summary.route[kind].covered_km, 0) / summary.route.length_km), "predicted", `of the route should be covered: ${route.join(", and ")}`)];
}

function planSections({ summary }) {
  if (summary.changes) return [section("changes", "Changes", table(["Site", "Change"], summary.changes.map((own) => [own.cell_id, own.change])))];
  const given = (value) => (value === null ? "–" : exact(Number(value.toFixed(1))));
  const sites = summary.sites.slice(0, 500).map((own) => [own.cell_id, own.state, ...[own.height_m, own.azimuth_deg, own.eirp_dbm].map(given), km2(own.covered_km2)]);
  const [unit, size] = summary.route ? ["km", (value) => `${value.toFixed(2)} km`] : ["km2", km2];
  const gains = summary.candidates?.slice(0, 100).map((own) => [`${own.rank}. ${own.cell_id}`, ...["gain", "gain_low", "gain_high", "gain_measured"].map((name) => size(own[`${name}_${unit}`]))]);
  return [
    gains && section("candidates", "Candidates", note(`The ${summary.route ? "length of the route" : "ground"} that each alone should bring into coverage, and what a weak or a strong site there would.`), table(["Place", "Gain", "If weak", "If strong", "On measured ground"], gains)),
    section("sites", "Sites", table(["Site", "State", "Height, m", "Azimuth", "EIRP, dBm", "Covers"], sites)),
  ];
}

function planAt(view, raster, i, headline, line) {
  if (i < 0 || Number.isNaN(raster.value[i])) return [headline(view.verdicts ? "No change reaches here" : "Beyond the plan")];
  const [value, std, ground] = [raster.value[i], raster.std[i], line(raster.measured[i] ? "Measured ground" : "Predicted ground")];
  if (view.verdicts) return [headline(Number.isNaN(std) ? "Only one plan has a site in reach" : `${signed(value)} ± ${amount(std)} dB`), line(view.verdicts[raster.number[i]][0]), ground];
  return [
    headline(withUnit(amount(value), view.unit)),
    line(`Nine of ten measurements: ${amount(value - Z90 * std)} to ${amount(value + Z90 * std)}`),
    line(`Chance of ${planLimit(view)}: ${percent(Math.round(100 * planChance(view, raster, i)) / 100)}`),
    line(`Server: ${view.servers[raster.number[i]]}`),
    ground,
  ];
}
