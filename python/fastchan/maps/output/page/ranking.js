// A ranking's layers, figures, tables and pop-up.

function rankingLayers(view, raster) {
  const { colors, labels } = view.classes;
  const [full, pale] = [colors, view.paleColors].map((own) => classing(view.classes.breaks, own.map(pixelOf), pixelOf(data.colors.noService), 0));
  const keys = labels.flatMap((name, row) => [[colors[row], `${name}, clearly`], [view.paleColors[row], `${name}, not clearly`]]);
  const others = [[data.colors.noService, "none has service"], ["#ececec", "not compared"]];
  const lead = classing(view.leadClasses.breaks, view.leadClasses.colors.map(pixelOf), pixelOf(data.colors.noService), 0);
  return {
    "Best": { legend: () => legend(`Best in ${view.name}`, [...keys, ...others]), colorOf: (i) => (raster.clear[i] ? full : pale)(raster.value[i]) },
    "Lead": {
      legend: () => legend(["Lead over the next", view.leadClasses.unit].filter(Boolean).join(", "), [...classEntries(view.leadClasses), ...others]),
      colorOf: (i) => lead(raster.value[i] === -Infinity ? -Infinity : raster.lead[i]),
    },
  };
}

function rankingFigures(view) {
  const cards = view.summary.ranking.map((own) =>
    figure(`rank-${own.rank}`, `${own.rank}. ${own.name}`, "measured", `a mean ${view.name} of ${withUnit(amount(own.mean), view.unit)}, with ${percent(own.covered_share)} ${side(view)} ${exact(own.threshold)}`));
  return [make("div", { class: "ranks" }, make("h2", { id: "ranking-verdict" }, view.summary.sentence), ...cards)];
}

function rankingSections({ summary, unit }) {
  const ranks = summary.ranking.map((own) => [own.name, amount(own.mean), percent(own.no_service_share), count(own.samples), count(own.outings), percent(own.best_share), percent(own.clearly_best_share)]);
  const pairs = summary.differences.map((own) => [`${own.better} over ${own.worse}`, amount(own.lead), `${amount(own.low)} to ${amount(own.high)}`, own.clear ? "yes" : "no"]);
  const ground = `On the ${count(summary.common_places)} squares of ${count(summary.place_m)} m that all measured, each counted once. The last two columns are shares of the ${areaText(1e6 * summary.mapped_km2)} mapped.`;
  return [
    section("ranking", "Ranking", note(ground), table(["Name", withUnit("Mean", unit), "No service", "Samples", "Outings", "Best on", "Clearly on"], ranks)),
    section("differences", "Differences", note("A lead is clear if other outings and other streets nearby would hardly reverse it. The intervals hold together with 95% confidence."), table(["Pair", withUnit("Lead", difference(unit)), "Interval", "Clear"], pairs)),
  ];
}

function rankingAt(view, raster, i, headline, line) {
  if (i < 0 || Number.isNaN(raster.value[i])) return [headline("Not compared here")];
  if (raster.value[i] === -Infinity) return [headline("None has service")];
  const lead = raster.lead[i] === Infinity ? "It alone has service" : `It leads by ${withUnit(amount(raster.lead[i]), difference(view.unit))}`;
  return [headline(view.classes.labels[raster.value[i]]), line(`${lead}, which is ${raster.clear[i] ? "clear" : "not clear"}`)];
}
