// The words, tables and chart around the map. Names from logs are only ever set as text.

const $ = (id) => document.getElementById(id);

function make(tag, attributes, ...children) {
  const isDrawing = ["svg", "path", "line", "text"].includes(tag);
  const element = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

const count = (value) => Math.round(value).toLocaleString("en");
const amount = (value) => (Math.abs(value) >= 1000 ? count(value) : Math.abs(value) >= 1 || value === 0 ? value.toFixed(1) : value.toPrecision(2));
const exact = (value) => value.toLocaleString("en", { maximumFractionDigits: 9 });
const signed = (value) => (value > 0 ? "+" : "") + amount(value);
const withUnit = (text, unit) => `${text} ${unit}`.trim();
const difference = (unit) => unit.replace("dBm", "dB");
const areaText = (m2) => (m2 >= 1e5 ? `${(m2 / 1e6).toFixed(2)} km²` : `${m2 < 10 ? amount(m2) : count(m2)} m²`);
const side = (view) => (view.better === "higher" ? "above" : "below");

// Never rounded to all or nothing unless it is.
function percent(share) {
  const value = 100 * share;
  if (value > 0 && value < 0.1) return "<0.1%";
  if (value > 99.9 && value < 100) return ">99.9%";
  return `${value.toFixed((value > 0 && value < 1) || (value > 99 && value < 100) ? 1 : 0)}%`;
}

function figure(id, headline, kind, text) {
  return make("div", { class: "figure", id }, make("strong", {}, headline), make("span", { class: kind }, kind), make("p", {}, text));
}

function coverageFigures(view, step) {
  const { samples, distance, area } = view.shares;
  const passing = `${side(view)} ${withUnit(exact(view.thresholds[step]), view.unit)}`;
  return [
    figure("samples-share", percent(samples[step]), "measured", `of ${count(view.samples)} samples are ${passing}`),
    distance && figure("distance-share", percent(distance[step]), "measured", `of the ${amount(view.drivenKm)} km travelled are ${passing}`),
    figure("area-share", percent(area[step]), "expected", `of the ${areaText(view.area)} mapped${view.regions.length > 1 ? ", in all regions," : ""} should be ${passing}`),
  ];
}

function comparisonFigures(view) {
  const { shares, mean_change: mean, compared_km2: km2 } = view.summary;
  return [
    figure("mean-change", mean === null ? "–" : withUnit(signed(mean), difference(view.unit)), "expected", `is the mean change over the ${areaText(1e6 * km2)} that both surveys cover, where both had service`),
    figure("better-share", percent(shares.better + shares["hole closed"]), "expected", `of that is clearly better; holes closed on ${percent(shares["hole closed"])}`),
    figure("worse-share", percent(shares.worse + shares["hole opened"]), "expected", `of that is clearly worse; holes opened on ${percent(shares["hole opened"])}, and service was lost on ${percent(view.summary.service_lost_share)}`),
  ];
}

function table(headings, rows) {
  const row = (tag) => (cells) => make("tr", {}, ...cells.map((cell, column) => make(tag, column ? { class: "number" } : {}, cell)));
  return make("div", { class: "scroll" }, make("table", {}, make("thead", {}, row("th")(headings)), make("tbody", {}, ...rows.map(row("td")))));
}

const section = (id, heading, ...children) => make("section", { id }, make("h2", {}, heading), ...children);
const note = (text) => make("p", { class: "note" }, text);

function holesSection(id, heading, about, holes, placeText, show) {
  const rows = holes.map((hole, rank) => [
    make("button", { type: "button", onclick: () => show(hole) }, `Hole ${rank + 1}`),
    areaText(hole.area),
    hole.noService ? `no service on ${areaText(hole.noService)}` : hole.worst === null ? "service" : amount(hole.worst),
    hole.samples ? count(hole.samples) : "none",
    placeText(hole.at),
  ]);
  return section(id, heading, note(about), holes.length ? table(["Rank", "Area", "Extreme", "Samples", "Place"], rows) : make("p", {}, "There are none."));
}

function cellsSection(view) {
  if (view.cells.length === 0 || (view.cells.length === 1 && view.cells[0].cell_id === "all")) return null;
  const rows = view.cells.map((cell) => [cell.cell_id, count(cell.rows), percent(cell.share), amount(cell.median), amount(cell.worst_tenth), percent(cell.covered_share)]);
  const more = view.numCells > rows.length ? ` These are the ${rows.length} largest of ${count(view.numCells)}.` : "";
  const headings = ["Cell", "Samples", "Share", "Median", "Worst 10%", `${side(view)} ${exact(view.threshold)}`];
  return section("cells", "Cells", note(`What was measured while each one served${view.unit && `, in ${view.unit}`}.${more}`), table(headings, rows));
}

function accuracySection(view) {
  const score = view.heldOut;
  const unit = difference(view.unit);
  const spread = "Every place on the map has an interval that should hold nine of ten new measurements: click to see it.";
  if (!score) return section("accuracy", "How far to trust the map", make("p", {}, spread), note("This map was not tested on held-out data. That is done for the map that the report was made for, if it has enough samples."));
  const hidden = score.split === "passes" ? "whole passes" : "blocks of ground";
  const rows = [
    ["Typical error (RMSE)", withUnit(amount(score.rmse_db), unit)],
    ["The same for plain 25 m bins", withUnit(amount(score.bins_rmse_db), unit)],
    ["Mean error", withUnit(signed(Number(score.bias_db.toFixed(unit === "dB" ? 1 : 3))), unit)],
    ["Inside the 90% intervals", percent(score.coverage_90)],
    ...(score.server_right_share === null || view.servers.length < 2 ? [] : [["Server named rightly", percent(score.server_right_share)]]),
  ];
  const answered = Math.round(score.rows * score.answered_share);
  const others = answered < score.rows ? ` It gave no level for ${count(score.rows - answered)} more, which are in no figure.` : "";
  const test = `To test that, the map was made again without ${hidden}, and compared with ${count(answered)} samples that were left out.${others}`;
  return section("accuracy", "How far to trust the map", make("p", {}, `${spread} ${test}`), table(["On held-out samples", ""], rows));
}

// The cumulative distributions. Where there is no service counts as worse than any value.
function chart(view, step) {
  const [width, height, left, bottom] = [560, 270, 44, 230];
  const { thresholds, shares } = view;
  const isLog = thresholds[0] > 0 && thresholds.at(-1) > 200 * thresholds[0];
  const bend = isLog ? Math.log : (value) => value;
  const x = (value) => left + ((width - left - 20) * (bend(value) - bend(thresholds[0]))) / (bend(thresholds.at(-1)) - bend(thresholds[0]));
  const y = (share) => bottom - (bottom - 10) * share;
  const below = (share) => (view.better === "higher" ? 1 - share : share);
  const line = (x1, y1, x2, y2, stroke) => make("line", { x1, y1, x2, y2, stroke });
  const label = (text, at, top, anchor, fill = "#5b6675") => make("text", { x: at, y: top, "text-anchor": anchor, fill }, text);
  const parts = [0, 0.25, 0.5, 0.75, 1].flatMap((share) => [line(left, y(share), width - 20, y(share), "#d8dde4"), label(`${100 * share}%`, left - 6, y(share) + 4, "end")]);
  const ticks = view.classes.breaks.filter((value) => value >= thresholds[0] && value <= thresholds.at(-1));
  parts.push(...ticks.flatMap((value) => [line(x(value), y(0), x(value), y(1), "#eef0f3"), label(exact(value), x(value), bottom + 16, "middle")]));
  parts.push(label([view.name, view.unit].filter(Boolean).join(", "), (left + width) / 2, height - 4, "middle"), line(x(thresholds[step]), y(0), x(thresholds[step]), y(1), "#ff7a00"));
  const curves = [["samples", "samples, measured", "#1f5fa8", ""], ["distance", "distance, measured", "#117733", ""], ["area", "area, expected", "#882255", "6 4"]];
  curves.filter(([name]) => shares[name]).forEach(([name, text, stroke, dashes], place) => {
    const d = thresholds.map((value, i) => `${i ? "L" : "M"}${x(value).toFixed(1)},${y(below(shares[name][i])).toFixed(1)}`).join("");
    parts.push(make("path", { d, stroke, fill: "none", "stroke-width": 2, "stroke-dasharray": dashes }), label(text, width - 26, bottom - 42 + 16 * place, "end", stroke));
  });
  return make("svg", { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Cumulative distribution" }, ...parts);
}

function legend(heading, entries) {
  const key = ([color, text]) => make("div", { class: "key" }, make("i", { style: `background:${color}` }), text);
  return [make("h3", {}, heading), ...entries.map(key)];
}

const classEntries = (classes) => classes.colors.map((color, place) => [color, classes.labels[place]]).reverse();
