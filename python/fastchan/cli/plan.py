import json
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from fastchan._files import replacing
from fastchan._text import spreadsheet_text
from fastchan.cli import options as o
from fastchan.cli import outputs as out
from fastchan.cli.map_report import place_text, read_survey, say_ending

Terrain = Annotated[Path | None, Option(help="The ground's heights: a GeoTIFF, a .hgt or a folder of tiles.")]
Buildings = Annotated[Path | None, Option(help="A raster of heights above the ground, or footprints.")]
Surveys = Annotated[
    list[Path] | None, Option("--survey", help="A log, a folder of logs or a database to calibrate by; repeatable.")
]
LoggedSites = Annotated[
    Path | None, Option(help="The sites as they were during the survey; by default the database's, or the first list.")
]
RadiusKm = Annotated[float | None, Option(help="How far to follow each site (as far as it may cover, up to 30).")]
Resolution = Annotated[float | None, Option(help="The side of a plan's cells, in metres.")]
Crs = Annotated[str | None, Option(help="The CRS of the sites' x and y, or the one to project into.")]

_MOST_LINES = 20
_GROUNDS = ("measured", "predicted")


class Basis(NamedTuple):
    """What a plan rests on, which `compare` takes too."""

    terrain: Path | None
    buildings: Path | None
    surveys: list[Path] | None
    logged_sites: Path | None
    radius_km: float | None
    resolution: float | None
    within: str | None
    crs: str | None

    def plan(self, sites: Path, outputs: list[Path], quiet: bool, **options: Any) -> Any:
        from fastchan import maps
        from fastchan._checks import number
        from fastchan.maps.analysis.planning.planner import MOST_RADIUS_M

        options |= {name: getattr(self, name) for name in ("buildings", "logged_sites", "resolution", "within", "crs")}
        if self.radius_km is not None:
            options["radius_m"] = 1000 * number("--radius-km", self.radius_km, 0.001, MOST_RADIUS_M / 1000)
        survey = read_survey(self.surveys, outputs, quiet, crs=self.crs) if self.surveys else None
        return maps.plan(sites, self.terrain, survey, **options)


def check_files(outputs: list[Path], inputs: list[Path | None], basis: Basis, *suffixes: str) -> None:
    for output in outputs:
        o.check_output(output, (".html", *out.PICTURES, *out.RASTERS, *out.VECTORS, *suffixes))
    logs = [path for path in basis.surveys or [] if not path.is_dir()]
    areas = [Path(basis.within)] if basis.within and "(" not in basis.within else []
    o.check_distinct(outputs, [*inputs, basis.terrain, basis.buildings, basis.logged_sites, *logs, *areas])


def run(
    sites: Annotated[Path, Argument(help="A list of the antennas that are on.")],
    terrain: Terrain = None,
    surveys: Surveys = None,
    outputs: Annotated[
        list[Path] | None,
        Option("--output", "-o", help=".html, .png, .pdf, .svg, .tif, .gpkg, .geojson, or .csv of the candidates."),
    ] = None,
    candidates: Annotated[Path | None, Option(help="A list of places for one more site, to rank.")] = None,
    route: Annotated[Path | None, Option(help="A line to count coverage along, and to rank the candidates by.")] = None,
    buildings: Buildings = None,
    logged_sites: LoggedSites = None,
    technology: Annotated[str | None, Option(help="Such as LoRa; by default the survey's or list's, or LTE.")] = None,
    operator: o.Operator = None,
    threshold: Annotated[float | None, Option(help="The level that counts as covered (the technology's).")] = None,
    radius_km: RadiusKm = None,
    resolution: Resolution = None,
    within: o.Within = None,
    crs: Crs = None,
    title: o.Title = None,
    background: o.Background = None,
    background_scale: o.BackgroundScale = None,
    background_origin: o.BackgroundOrigin = None,
    tiles: o.Tiles = None,
    tiles_credit: o.TilesCredit = "",
    as_json: o.Json = False,
) -> None:
    """Predict the coverage of a list of sites over terrain, calibrated by a survey or not; and rank places for more."""
    outputs, basis = outputs or [], Basis(terrain, buildings, surveys, logged_sites, radius_km, resolution, within, crs)
    check_files(outputs, [sites, candidates, route, background], basis, *[".csv"] * (candidates is not None))
    streets = out.streets_of(tiles, tiles_credit)
    under = out.background_of(background, background_scale, background_origin)
    choice: dict[str, Any] = {"threshold_db": threshold, "technology": technology, "operator": operator}
    found = basis.plan(sites, outputs, as_json, candidates=candidates, route=route, **choice)
    for output in (own for own in outputs if own.suffix.lower() == ".csv"):
        with replacing(output) as temporary:
            found.candidates.assign(cell_id=found.candidates["cell_id"].map(spreadsheet_text)).to_csv(
                temporary, index=False
            )
    report(found, outputs, title or sites.name, under, streets, as_json)


def report(found: Any, outputs: list[Path], title: str, under: Any, streets: dict[str, Any], as_json: bool) -> None:
    """Write and describe a plan, or the change between two."""
    from fastchan import maps

    for write in out.writers(found, outputs, title, under):
        write()
    for page in out.pages(outputs):
        maps.write_plan_page(found, page, title=title, background=under, **streets)
    summary = found.summary() | {"outputs": list(map(str, outputs))}
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    (_say_change if "changes" in summary else _say_plan)(summary)
    say_ending(summary)


def _say_some(header: list[str], rows: list[list[Any]]) -> None:
    o.say()
    o.say_table(header, rows[:_MOST_LINES])
    if len(rows) > _MOST_LINES:
        o.say(f"and {len(rows) - _MOST_LINES:,} more, which --json gives")


def _text(value: float | None, form: str = ".1f") -> str:
    return "-" if value is None else format(value, form)


def _of_network(summary: dict[str, Any]) -> str:
    return f" of {summary['network']}" * (summary["network"] != "unnamed")


def _say_plan(summary: dict[str, Any]) -> None:
    sites, logged, route = summary["sites"], summary["logged_sites"], summary["route"]
    o.say(
        f"Planned {len(sites):,} antenna{'s' * (len(sites) > 1)}{_of_network(summary)}, each to "
        f"{summary['radius_m'] / 1000:g} km, on {summary['resolution_m']:g} m cells"
        + f" over {' and '.join(summary['heights'])}"
        * bool(summary["heights"])
    )
    level, exponent, weight = (f"{mean:.3g} ± {std:.2g}" for mean, std in summary["path_loss"].values())
    o.say(
        (
            f"Calibrated by the survey of {logged:,} antenna{'s' * (logged > 1)}"
            if logged
            else "From priors, with no survey"
        )
        + f": {level} {summary['unit']} at 100 m, an exponent of {exponent}"
        + f", and {weight} of the diffraction loss" * bool(summary["heights"])
    )
    limit = f"Above {summary['threshold_db']:g} {summary['unit']}"
    rows = [
        [name, o.area_text(own["area_km2"]), o.area_text(own["covered_km2"]), _text(own["median_std_db"])]
        + ([f"{route[name]['length_km']:.1f}", f"{route[name]['covered_km']:.1f}"] if route else [])
        for name in _GROUNDS
        if (own := summary[name])
    ]
    _say_some(["Ground", "Area", limit, "Spread, dB", *["Route, km", "Covered, km"] * bool(route)], rows)
    if route and route["beyond_km"]:
        o.say(f"{route['beyond_km']:.1f} km of the route lie beyond the plan")
    fields = {"height_m": "Height, m", "azimuth_deg": "Azimuth", "eirp_dbm": "EIRP, dBm"}
    rows = [
        [own["cell_id"], *(_text(own[name], ".4g") for name in fields), o.area_text(own["covered_km2"]), own["state"]]
        for own in sorted(sites, key=lambda own: -own["covered_km2"])
    ]
    _say_some(["Site", *fields.values(), "Covers", "State"], rows)
    if summary["candidates"]:
        unit, gains = "km" if route else "km2", ("gain", "gain_low", "gain_high", "gain_measured", "gain_predicted")
        rows = [
            [own["rank"], own["cell_id"], place_text(own), *(f"{own[f'{name}_{unit}']:,.2f}" for name in gains)]
            for own in summary["candidates"]
        ]
        gain = "Gain, km of route" if route else "Gain, km²"
        _say_some(["Rank", "Candidate", "Position", gain, "If weak", "If strong", "Measured", "Predicted"], rows)
    o.say()


def _say_change(summary: dict[str, Any]) -> None:
    o.say(f"Predicted change{_of_network(summary)}; covered is above {summary['threshold_db']:g} {summary['unit']}")
    _say_some(["Site", "Change"], [[own["cell_id"], own["change"]] for own in summary["changes"]])
    rows = []
    for name in _GROUNDS:
        own, verdicts = summary[name], summary[name]["verdicts_km2"]
        clear = verdicts["better"] + verdicts["hole closed"], verdicts["worse"] + verdicts["hole opened"]
        areas = map(o.area_text, (own["area_km2"], own["gained_km2"], own["lost_km2"], *clear, own["changed_km2"]))
        rows.append([name, *areas, _text(own["mean_change_db"], "+.1f"), _text(own["median_std_db"])])
    header = ["Gained", "Lost", "Clearly better", "Clearly worse", "Changed 1 dB", "by, dB", "±"]
    _say_some(["Ground", "Area", *header], rows)
    o.say()
