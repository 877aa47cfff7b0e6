// The verdict, the bad areas with their causes, and the handovers.

const WORST = 5;
const CAUSE_COLORS = { "no service": "#a3157f", "weak signal": "#1f5fa8", "interference": "#b3261e", "no dominant server": "#a85a00", "overshoot": "#5e3ea8", "late handover": "#0b6e5f", "ping-pong": "#47525f" };

const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const sureness = (chance) => `${chance > 0.99 ? "over 99" : Math.round(100 * chance)}% sure`;
const tag = (finding, text) => make("span", { class: "tag", style: `background:${CAUSE_COLORS[finding.cause]}` }, text);

const stateClass = ({ state }) => state.replace(" ", "-");

function checksTable({ checks, numChecks, confidence }, show) {
  const zone = (own) => (own.outlines.length ? make("button", { type: "button", onclick: () => show({ outline: own.outlines.flat(), rings: own.outlines }) }, own.zone) : own.zone);
  const rows = checks.map((own) => [zone(own), own.target, make("strong", { class: stateClass(own) }, capitalized(own.state)), own.share, own.advice]);
  const more = numChecks > checks.length ? note(`These are the worst ${checks.length} of ${count(numChecks)} checks.`) : "";
  return [table(["Zone", "Target", "Verdict", `Share (${exact(100 * confidence)}% interval)`, ""], rows), more];
}

// As the entries of `overlaysOf`. A zone's worst check is drawn last.
function zoneOverlays({ verdict }, latLng) {
  const styles = (own) => [{ color: "#fff", weight: 5 }, { className: `zone ${stateClass(own)}`, weight: 2.5 }];
  const rings = [...(verdict?.checks ?? [])].reverse().flatMap((own) => own.outlines.flatMap((ring) => styles(own).map((style) => L.polygon(ring.map(latLng), { ...style, fill: false, interactive: false }))));
  return rings.length ? { "Zones": [L.layerGroup(rings), true] } : {};
}

function showVerdict({ verdict }, show) {
  $("checks").replaceChildren(...(verdict?.numChecks > 1 ? checksTable(verdict, show) : []), ...(verdict?.notes ?? []).map((text) => note(`Note: ${text}.`)));
  $("verdict").hidden = !verdict;
  $("verdict").className = verdict ? stateClass(verdict) : "";
  $("verdict").replaceChildren(...(verdict ? [make("strong", {}, capitalized(verdict.state)), verdict.text] : []));
}

function areaList(areas, first, show) {
  const item = (area, place) => make("li", {},
    make("button", { type: "button", onclick: () => show(area) }, tag(area, first + place), " ", capitalized(area.cause)),
    make("span", {}, area.evidence, " ", make("span", { class: "note" }, sureness(area.confidence))));
  return make("ol", { class: "findings" }, ...areas.map(item));
}

function showWorst({ causes }, show) {
  $("worst").hidden = !causes;
  if (!causes) return;
  const limits = Object.entries(causes.thresholds).map(([name, value]) => `${name} above ${exact(value)}`).join(" and ");
  const about = `Good means ${limits}.` + (causes.numAreas ? " Each ± is a 90% interval, and “sure” is the chance that the fault holds for passes in general." : "");
  const lacks = make("details", { class: "note" }, make("summary", {}, "What this log cannot show"), make("ul", {}, ...causes.lacks.map((text) => make("li", {}, text))));
  $("worst").replaceChildren(
    make("h2", {}, causes.numAreas > WORST ? `The ${WORST} worst of ${count(causes.numAreas)} bad areas` : "Bad areas"),
    causes.numAreas ? areaList(causes.areas.slice(0, WORST), 1, show) : make("p", {}, "None was measured that is both long and clearly bad."),
    note(about),
    causes.lacks.length ? lacks : "",
  );
}

function moreAreasSection({ causes }, show) {
  if (!causes || causes.numAreas <= WORST) return null;
  const more = causes.numAreas > causes.areas.length && note(`This page lists ${causes.areas.length} of ${count(causes.numAreas)}; “fastchan diagnose” gives them all.`);
  return section("areas", "More bad areas", more, make("div", { class: "scroll" }, areaList(causes.areas.slice(WORST), WORST + 1, show)));
}

function handoversSection({ causes }, show) {
  if (!causes?.numPlaces) return null;
  const [all, pingPongs, late] = causes.totals.map(count);
  const more = causes.numPlaces > causes.handovers.length ? ` These are the worst ${causes.handovers.length} of ${count(causes.numPlaces)} pairs and places.` : "";
  const rows = causes.handovers.map((own) => [make("button", { type: "button", onclick: () => show(own) }, own.pair), ...own.counts.map(count), own.cause ? tag(own, own.cause) : ""]);
  return section("handovers", "Handovers", note(`${all} in all; ping-pongs: ${pingPongs}; late: ${late}.${more}`), table(["Cells", "Passes", "All", "Ping-pongs", "Late", "Fault"], rows));
}

function findingText(finding) {
  const lines = finding.cause ? [make("strong", {}, capitalized(finding.cause)), finding.evidence, make("span", { class: "note" }, sureness(finding.confidence))] : [finding.pair];
  return make("div", {}, ...lines.map((line) => make("p", {}, line)));
}

// As the entries of `overlaysOf`.
function causeOverlays({ causes }, latLng, show) {
  if (!causes) return {};
  const marker = (finding, text) => L.marker(latLng(finding.at), { icon: L.divIcon({ html: tag(finding, text), className: "", iconSize: [22, 22], iconAnchor: [-3, 25] }), title: finding.cause }).on("click", () => show(finding));
  const outline = (area) => [["#111", 3.5], ["#fff", 1.5]].map(([color, weight]) => L.polygon(area.outline.map(latLng), { color, weight, fill: false, interactive: false }));
  const areas = causes.areas.map((area, place) => L.layerGroup([...outline(area), marker(area, place + 1)]));
  const faults = causes.handovers.filter((own) => own.cause).map((own) => marker(own, "⇄"));
  return {
    ...(areas.length && { "Worst areas": [L.layerGroup(areas.slice(0, WORST)), true] }),
    ...(areas.length > WORST && { "More bad areas": [L.layerGroup(areas.slice(WORST)), false] }),
    ...(faults.length && { "Handover faults": [L.layerGroup(faults), false] }),
  };
}
