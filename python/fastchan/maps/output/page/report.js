// The page's state, its controls, and the map.

const data = JSON.parse($("data").textContent);

const crs = data.onEarth ? L.CRS.EPSG3857 : L.CRS.Simple;
const map = L.map("map", { crs, minZoom: data.onEarth ? 1 : -14, maxZoom: data.onEarth ? 22 : 10, zoomSnap: 0.25, fadeAnimation: false });
map.attributionControl.setPrefix("Leaflet");
L.control.scale({ imperial: false }).addTo(map);
const latLng = (place) => crs.unproject(L.point(place));
const boundsOf = (places) => L.latLngBounds(places.map(latLng));
const state = { view: null, raster: null, step: 0, layer: null, overlays: {}, thresholds: {} };

function placeText(place) {
  const at = latLng(place).wrap();
  return data.onEarth ? `${at.lat.toFixed(5)}, ${at.lng.toFixed(5)}` : `${amount(place[0])}, ${amount(place[1])}`;
}

// For each of the view's layers: its legend, and a cell's pixel.
function layersOf(view, raster) {
  if (view.kind === "ranking") return rankingLayers(view, raster);
  if (view.kind === "plan") return planLayers(view, raster);
  const noService = [data.colors.noService, view.fallsBack ? "no service, or only 2G or 3G" : "no service"];
  const classed = (heading, classes, valueOf) => {
    const pixel = classing(classes.breaks, classes.colors.map(pixelOf), pixelOf(data.colors.noService), 0);
    const others = view.kind === "coverage" ? [noService, ["#ececec", "unknown"]] : [[data.colors.noService, "service lost"], ["#ececec", "not compared"]];
    return { legend: () => legend([heading(), classes.unit].filter(Boolean).join(", "), [...classEntries(classes), ...others]), colorOf: (i) => pixel(valueOf(i)) };
  };
  const listed = (heading, colors, entries, numberOf) => {
    const pixels = colors.map(pixelOf);
    return { legend: () => legend(heading, entries), colorOf: (i) => (raster.mean?.[i] === -Infinity ? pixelOf(noService[0]) : pixels[numberOf(i)] ?? 0) };
  };
  if (view.kind === "comparison") {
    return {
      "Change": classed(() => `Change in ${view.name}`, view.classes, (i) => raster.value[i]),
      "Clear changes": listed("Beyond its uncertainty", view.verdicts.map(([, color]) => color), view.verdicts.map(([name, color]) => [color, name]), (i) => raster.verdict[i]),
    };
  }
  const unlessHole = (valueOf) => (i) => (raster.mean[i] === -Infinity ? -Infinity : valueOf(i));
  const layers = {
    [view.name === "level" ? "Level" : view.name]: classed(() => view.name, view.classes, (i) => raster.value[i]),
    "Coverage probability": classed(() => `Chance of ${side(view)} ${exact(view.thresholds[state.step])}`, view.probabilityClasses, unlessHole((i) => 100 * raster.chance(i, view.mappedThresholds[state.step]))),
    "Uncertainty": classed(() => "Standard deviation", view.spreadClasses, unlessHole((i) => raster.std[i])),
  };
  if (view.servers.length > 1) {
    const entries = view.largestServers.map((own) => [view.serverColors[own], view.servers[own]]);
    if (view.servers.length > entries.length) entries.push(["none", `colours repeat for ${count(view.servers.length - entries.length)} smaller ones`]);
    layers.Server = listed("Likeliest server", view.serverColors, entries, (i) => raster.server[i]);
  }
  return layers;
}

const cells = new Painted((context, place) => {
  const { view, raster, layers, layer, step, overlays } = state;
  const threshold = view.mappedThresholds?.[step];
  const passes = (i) => (Number.isNaN(raster.mean[i]) ? NaN : Number(raster.mean[i] > threshold));
  const hasEdge = view.kind === "coverage" && overlays["Threshold's edge"];
  paintCells(context, place, raster, layers[layer].colorOf, hasEdge && passes, pixelOf(data.colors.outline), raster.measured && ((i) => !raster.measured[i]));
}, { zIndex: 3, className: "cells" });

const route = new Painted((context, place) => {
  const { view, raster } = state;
  const cellPixels = (view.resolution * view.step) / place.metresAPixel;
  paintDots(context, place, raster, classing(view.classes.breaks, view.classes.colors, data.colors.noService, "#fff"), Math.min(4.5, Math.max(2.4, 0.3 * cellPixels)));
}, { zIndex: 4 });

const badge = (text) => L.divIcon({ html: make("div", { class: "mark" }, text), className: "", iconSize: [22, 22] });
const outlines = (areas, color) => L.layerGroup(areas.map((area) => L.polygon(area.outline.map(latLng), { color, weight: 2, dashArray: "5 4", fill: false, interactive: false })));

function siteMarker(site) {
  const d = site.azimuth === null ? "M0,-8L7,6L-7,6Z" : "M0,0L-8,-19A21,21 0 0 1 8,-19Z";
  const html = make("svg", { viewBox: "-22 -22 44 44", width: 44, height: 44, style: "pointer-events:none" }, make("path", { d, transform: `rotate(${site.azimuth ?? 0})`, fill: "#fff", stroke: "#111", style: "pointer-events:auto" }));
  const marker = L.marker(latLng(site.at), { icon: L.divIcon({ html, className: "site", iconSize: [44, 44] }) }).bindTooltip(make("span", {}, site.name));
  return marker.on("add", () => (marker.getElement().style.pointerEvents = "none"));
}

// What can lie over the map: its Leaflet layer, if it needs one, and whether it starts out shown.
function overlaysOf(view, raster) {
  if (view.kind === "ranking") return {};
  if (view.kind === "plan") return planOverlays(view);
  if (view.kind === "comparison") return { "Holes opened": [outlines(view.opened, "#111"), true], "Holes closed": [outlines(view.closed, "#00c853"), true] };
  const fillsTheMap = raster.logged.length * view.resolution ** 2 > 0.25 * view.area;
  const advice = view.next.map((own, rank) => L.marker(latLng(own.at), { icon: badge(rank + 1) }).bindTooltip(make("span", {}, `${amount(own.gap)} m from a sample: ${placeText(own.at)}`)));
  return {
    "Measured route": [route, !fillsTheMap],
    "Threshold's edge": [null, true],
    ...zoneOverlays(view, latLng),
    ...causeOverlays(view, latLng, showFinding),
    ...(view.holes.length && { [holesName(view)]: [outlines(view.holes, "#111"), false] }),
    ...(view.sites.length && { "Sites": [L.layerGroup(view.sites.map(siteMarker)), true] }),
    ...(advice.length && { "Where to measure next": [L.layerGroup(advice), false] }),
  };
}

function refresh() {
  const { view, step } = state;
  const isCoverage = view.kind === "coverage";
  $("figures").replaceChildren(...(isCoverage ? coverageFigures(view, step) : view.kind === "ranking" ? rankingFigures(view) : view.kind === "plan" ? planFigures(view) : comparisonFigures(view)).filter(Boolean));
  $("legend").replaceChildren(...state.layers[state.layer].legend());
  if (isCoverage) {
    $("threshold-text").value = withUnit(exact(view.thresholds[step]), view.unit);
    $("chart").replaceChildren(chart(view, step));
    if (state.overlays["Threshold's edge"]) $("legend").append(...legend("", [[data.colors.outline, `edge of ${side(view)} ${exact(view.thresholds[step])}`]]).slice(1));
  }
  for (const [name, [layer]] of Object.entries(state.marks)) if (layer) state.overlays[name] ? layer.addTo(map) : layer.remove();
  cells.addTo(map).repaint();
}

function options(id, type, names, isChosen, choose) {
  const option = (name) => {
    const input = make("input", { type, name: id, onchange: () => { choose(name, input.checked); refresh(); } });
    input.checked = isChosen(name);
    return make("label", {}, input, ` ${name}`);
  };
  $(id).replaceChildren($(id).firstElementChild, ...names.map(option));
}

function showHole(hole) {
  state.highlight?.remove();
  state.highlight = L.polygon((hole.rings ?? [hole.outline]).map((ring) => ring.map(latLng)), { color: "#fff", weight: 4, fill: false, interactive: false }).addTo(map);
  const widest = map.getBoundsZoom(boundsOf(state.view.bounds)) + 5;
  map.fitBounds(boundsOf(hole.outline).pad(0.3), { maxZoom: widest, animate: false });
  $("map").scrollIntoView({ block: "nearest" });
}

function showFinding(finding) {
  showHole({ outline: finding.outline ?? [finding.at] });
  const top = (finding.outline ?? [finding.at]).reduce((one, other) => (other[1] > one[1] ? other : one));
  L.popup().setLatLng(latLng(top)).setContent(findingText(finding)).openOn(map);
}

const holesName = (view) => (view.hasListedHoles ? "Other holes" : "Holes");

function sectionsOf(view) {
  if (view.kind === "ranking") return rankingSections(view);
  if (view.kind === "plan") return planSections(view);
  const limit = withUnit(exact(view.threshold), view.unit);
  if (view.kind === "comparison") {
    const about = `Ground that crossed ${limit}, or lost or gained service, by more than both maps are unsure.`;
    return [holesSection("opened", "Holes opened", about, view.opened, placeText, showHole), holesSection("closed", "Holes closed", about, view.closed, placeText, showHole)];
  }
  const more = view.numHoles > view.holes.length ? ` These are the first ${view.holes.length} of ${count(view.numHoles)}.` : "";
  const about = `Ground${view.hasListedHoles ? " outside the bad areas" : ""} with no service, or not ${side(view)} ${limit}: the largest first, and last those that no sample confirms.${more}`;
  return [
    moreAreasSection(view, showFinding),
    handoversSection(view, showFinding),
    (view.holes.length > 0 || !view.causes) && holesSection("holes", holesName(view), about, view.holes, placeText, showHole),
    section("distribution", "Distribution", note("The share at or below each value."), make("div", { id: "chart" })),
    cellsSection(view),
    accuracySection(view),
  ];
}

// A menu for each way in which the views differ. Choosing goes to the view that keeps most of the other choices.
function showChoices(view) {
  const menu = (name) => {
    const values = [...new Set(data.views.map((own) => own.choice[name]))];
    const likeness = (own) => Object.keys(own.choice).reduce((sum, other) => 2 * sum + (own.choice[other] === view.choice[other]), 0);
    const choose = (value) => show(data.views.filter((own) => own.choice[name] === value).sort((a, b) => likeness(b) - likeness(a))[0]);
    const select = make("select", { name, onchange: () => choose(values[select.selectedIndex]) }, ...values.map((value) => make("option", {}, value || "none")));
    select.selectedIndex = values.indexOf(view.choice[name]);
    return values.length > 1 && make("label", {}, `${name} `, select);
  };
  const region = make("select", { name: "Region", onchange: () => map.fitBounds(boundsOf(view.regions[region.selectedIndex]), { animate: false }) }, ...view.regions.map((box) => make("option", {}, placeText(box[0]))));
  $("choices").replaceChildren(...[...Object.keys(view.choice).map(menu), view.regions.length > 1 && make("label", {}, "Region ", region)].filter(Boolean));
}

async function show(view) {
  document.body.dataset.ready = "false";
  state.wanted = view;
  const raster = await (view.raster ??= Raster.of(view));
  if (state.wanted !== view) return;
  for (const [layer] of Object.values(state.marks ?? {})) layer?.remove();
  state.highlight?.remove();
  map.closePopup();
  const isElsewhere = !state.view || !map.getBounds().intersects(boundsOf(view.bounds));
  Object.assign(state, { view, raster, layers: layersOf(view, raster), marks: overlaysOf(view, raster) });
  if (!Object.hasOwn(state.layers, state.layer)) state.layer = Object.keys(state.layers)[0];
  for (const [name, [, isShown]] of Object.entries(state.marks)) state.overlays[name] ??= isShown;
  $("threshold-control").hidden = !view.thresholds;
  if (view.thresholds) {
    const kept = view.thresholds.indexOf(state.thresholds[`of ${view.name}`]);
    state.step = kept >= 0 ? kept : view.thresholds.indexOf(view.threshold);
    Object.assign($("threshold"), { max: view.thresholds.length - 1, value: state.step });
  }
  const subject = Object.entries(view.choice).filter(([, value]) => value && value !== "unnamed").map(([name, value]) => (name === "Floor" ? `floor ${value}` : value));
  $("subject").textContent = [...subject, view.dates, view.isClipped && "within a chosen area", view.phone && `as read by ${view.phone}`].filter(Boolean).join(" · ");
  const thinned = view.step > 1 ? ` To keep this page small it shows one cell in each ${exact(view.resolution * view.step)} m; the figures use them all.` : "";
  $("map-note").textContent = `The map is an estimate, in cells of ${exact(view.resolution)} m.${thinned}${view.fallsBack ? " No service includes ground where the phone fell back to 2G or 3G." : ""}`;
  showChoices(view);
  showVerdict(view, showHole);
  showWorst(view, showFinding);
  options("layers", "radio", Object.keys(state.layers), (name) => name === state.layer, (name) => (state.layer = name));
  options("overlays", "checkbox", Object.keys(state.marks), (name) => state.overlays[name], (name, isShown) => (state.overlays[name] = isShown));
  $("overlays").hidden = !Object.keys(state.marks).length;
  $("sections").replaceChildren(...sectionsOf(view).filter(Boolean));
  if (isElsewhere) map.fitBounds(boundsOf(view.bounds), { animate: false });
  refresh();
  document.body.dataset.ready = "true";
}

function describe(i) {
  const { view, raster, step } = state;
  const line = (text) => make("p", {}, text);
  const headline = (text) => make("p", {}, make("strong", { id: "clicked" }, text));
  if (view.kind === "ranking") return rankingAt(view, raster, i, headline, line);
  if (view.kind === "plan") return planAt(view, raster, i, headline, line);
  if (view.kind === "comparison") {
    if (i < 0 || Number.isNaN(raster.verdict[i])) return [headline("Not compared here")];
    const service = { "-Infinity": "Service lost", "Infinity": "Service gained", "NaN": "Little or no service in both surveys" };
    const change = service[raster.value[i]] ?? withUnit(`${signed(raster.value[i])} ± ${amount(raster.std[i])}`, difference(view.unit));
    return [headline(change), line(view.verdicts[raster.verdict[i]][0])];
  }
  if (i < 0 || Number.isNaN(raster.mean[i])) return [headline("Unknown here")];
  if (raster.mean[i] === -Infinity) return [headline("No service")];
  const [low, high] = raster.interval(i);
  const server = view.servers[raster.server[i]];
  return [
    headline(withUnit(amount(raster.value[i]), view.unit)),
    line(`Nine of ten new measurements: ${amount(low)} to ${amount(high)}`),
    line(`Chance of ${side(view)} ${exact(view.thresholds[step])}: ${percent(Math.round(100 * raster.chance(i, view.mappedThresholds[step])) / 100)}`),
    server && server !== "all" && line(`Server: ${server}`),
  ];
}

map.on("click", ({ latlng }) => {
  const { x, y } = crs.project(latlng);
  const i = state.raster.indexAt(...state.raster.cellsOf(x, y));
  L.popup({ autoPan: false }).setLatLng(latlng).setContent(make("div", {}, ...describe(i), note(placeText([x, y])))).openOn(map);
});

$("threshold").oninput = () => {
  state.step = Number($("threshold").value);
  state.thresholds[`of ${state.view.name}`] = state.view.thresholds[state.step];
  map.closePopup();
  refresh();
};

function streetsButton({ url, name, credit, link }) {
  const attribution = make(link ? "a" : "span", link ? { href: link } : {}, credit).outerHTML;
  const layer = L.tileLayer(url, { attribution, maxNativeZoom: 19, maxZoom: 22, zIndex: 1 });
  const toggle = ({ target }) => {
    map.hasLayer(layer) ? layer.remove() : layer.addTo(map);
    target.setAttribute("aria-pressed", map.hasLayer(layer));
  };
  return [make("button", { type: "button", "aria-pressed": false, onclick: toggle }, name), note("This tells that server where the survey is.")];
}

$("streets").hidden = !data.onEarth;
const isServed = location.protocol.startsWith("http");
$("streets").append(...(isServed || !data.streets.needsServer ? streetsButton(data.streets) : [note("To see streets, open this file with “fastchan view”.")]));
if (data.background) L.imageOverlay(data.background.url, boundsOf(data.background.bounds), { pane: "tilePane", zIndex: 2, opacity: 0.55 }).addTo(map);

// Leaflet draws for the size that the map had on the screen, so it is given the paper's first.
addEventListener("beforeprint", () => {
  state.onScreen ??= [map.getCenter(), map.getZoom()];
  const shown = map.getBounds().contains(boundsOf(state.view.bounds)) ? boundsOf(state.view.bounds) : map.getBounds();
  document.body.classList.add("printing");
  map.invalidateSize({ animate: false }).fitBounds(shown, { animate: false });
  for (const layer of [cells, route]) if (map.hasLayer(layer)) layer.getContainer().querySelectorAll("canvas").forEach((canvas) => canvas.classList.add("leaflet-tile-loaded"));
});
addEventListener("afterprint", () => {
  document.body.classList.remove("printing");
  map.invalidateSize({ animate: false }).setView(...state.onScreen, { animate: false });
  state.onScreen = null;
});

show(data.views[0]);
