"""The report, in a real browser."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely
from matplotlib.image import imsave
from playwright.sync_api import sync_playwright

from fastchan import maps
from fastchan.maps.output.page import page as pages
from fastchan.maps.spatial.projection import unproject
from made_up_hills import surveyed
from made_up_logs import drives, hot_corner

NAME = "</script><img src=x onerror=alert(1)>{{7*7}}"


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )


@pytest.fixture
def show(browser):
    """Opens a file. The test fails on any error or dialog, and on any request that it does not take from `asked`."""
    page, faults = browser.new_page(), []
    page.asked = []
    page.route(re.compile("^http"), lambda route: route.fulfill(status=204))
    page.on(
        "request", lambda own: own.url.startswith("data:") or own.is_navigation_request() or page.asked.append(own.url)
    )
    page.on("console", lambda message: message.type in ("error", "warning") and faults.append(message.text))
    for event in "pageerror", "dialog":
        page.on(event, lambda fault: faults.append(fault))

    def show(path):
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-ready=true]")
        return page

    yield show
    assert (faults, page.asked) == ([], [])
    page.close()


def clicked(page, north, east):
    """The popup's text after a real click at a latitude and longitude, or at y and x."""
    page.evaluate(
        "([place]) => { map.closePopup(); map.setView(place, map.getMaxZoom() - 2, {animate: false}) }", [[north, east]]
    )
    page.locator("#map").click()
    return page.locator(".leaflet-popup-content").inner_text()


def choose(page, menu, label):
    page.select_option(f"select[name={menu}]", label=label)
    page.wait_for_selector("body[data-ready=true]")


@pytest.mark.parametrize(("lat", "lon"), [(48.1, 11.5), (-16.8, 179.99)])
def test_a_click_gives_the_databases_answer(show, tmp_path, lat, lon):
    db = maps.ChannelDatabase.build(maps.read_log(hot_corner(tmp_path / "log.csv", lat, lon, NAME)), 50)
    maps.write_page(db, tmp_path / "report.html", title=NAME)
    page = show(tmp_path / "report.html")
    for east, north in (0.9, 0.9), (0.13, 0.8), (0.4, 0.1):
        answer = db.query(lat=lat + 0.006 * north, lon=(lon + 0.02 * east + 180) % 360 - 180)
        middle = page.evaluate("boundsOf(state.view.bounds).getCenter().lng")
        text = clicked(page, lat + 0.006 * north, middle + (lon + 0.02 * east - middle + 180) % 360 - 180)
        low, high = answer.interval()
        assert float(text.split()[0]) == pytest.approx(answer.value_db[0], abs=0.11)
        interval = text.partition("measurements: ")[2].split()
        assert [float(interval[0]), float(interval[2])] == pytest.approx([low[0], high[0]], abs=0.21)
        assert f"Server: {NAME}" in text
    assert "Unknown" in clicked(page, lat + 0.1, lon)
    assert (page.title(), page.inner_text("h1")) == (NAME, NAME)

    assert "fastchan view" in page.inner_text("#streets")
    assert page.locator("#streets button").count() == 0


def test_any_providers_tiles_are_asked_for_only_after_a_click(show, tmp_path):
    db = maps.ChannelDatabase.build(maps.read_log(hot_corner(tmp_path / "log.csv", 48, 11)), 50)
    maps.write_page(
        db, tmp_path / "r.html", tiles="https://{s}.tiles.test/{z}/{x}/{y}.png?key=1&a=2", tiles_credit=NAME
    )
    page = show(tmp_path / "r.html")
    assert page.asked == []
    page.get_by_role("button", name="tiles.test").click()
    page.wait_for_selector(".leaflet-tile[src*='key=1&a=2']", state="attached")
    assert NAME in page.inner_text(".leaflet-control-attribution")
    page.goto("about:blank")
    assert {url.split("/")[2][2:] for url in page.asked} == {"tiles.test"}
    page.asked.clear()
    for tiles, message in (
        ("https://tiles.test/{z}/{x}/{y}?key={key}", "key filled in"),
        ("https://a;b/{z}/{x}/{y}", "write it as"),
        ("https://tiles.test/{z}/{x}/{y}", "credit"),
    ):
        with pytest.raises(ValueError, match=message):
            maps.write_page(db, tmp_path / "r.html", tiles=tiles)


def test_view_serves_one_page_from_which_openstreetmap_gets_a_referer(browser, tmp_path):
    db = maps.ChannelDatabase.build(maps.read_log(hot_corner(tmp_path / "log.csv", 48, 11)), 50)
    maps.write_page(db, tmp_path / "r.html")
    words = [sys.executable, "-m", "fastchan", "view", tmp_path / "r.html", "--no-browser"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, page = re.search(r"http://127\.0\.0\.1:\S+", server.stdout.readline())[0], browser.new_page()
            origin = address.rpartition("/")[0]
            page.route(re.compile("^https"), lambda route: route.fulfill(status=204))
            assert [page.goto(f"{origin}/{name}").status for name in ("", "r.html", "log.csv")] == [404] * 3
            page.goto(address)
            with page.expect_request(re.compile("^https://tile.openstreetmap.org/")) as request:
                page.get_by_role("button", name="OpenStreetMap").click()
            assert request.value.headers["referer"] == f"{origin}/"
            assert "OpenStreetMap contributors" in page.inner_text(".leaflet-control-attribution")
            page.close()
        finally:
            server.terminate()


def test_leaflets_script_and_licence_name_one_version():
    folder = Path(pages.__file__).with_name("leaflet")
    script, licence = (
        re.search(r"Leaflet ([\d.]+\d)", (folder / name).read_text())[1] for name in ("leaflet.min.js", "LICENSE")
    )
    assert script == licence


@pytest.fixture(scope="module")
def road():
    table = drives(3, length_m=1500)
    table = table.assign(latency=np.exp(-table["value_db"] / 20), floor="1")
    table = pd.concat([table, table.assign(floor="2", value_db=table["value_db"] - 20)[:300]], ignore_index=True)
    return table, maps.ChannelDatabase.build(maps.Log(table, unit="dBm"))


def test_the_threshold_and_the_menus_change_the_figures(show, tmp_path, road):
    table, db = road
    imsave(tmp_path / "plan.png", np.eye(40))
    maps.write_page(
        db, tmp_path / "report.html", maps.Coverage.of(db, -95), background=maps.Background(tmp_path / "plan.png", 10)
    )
    page, first = show(tmp_path / "report.html"), table[table["floor"] == "1"]

    def share(name):
        return float(page.inner_text(f"#{name}-share strong").strip("%<>")) / 100

    for threshold in -95, -85:
        page.locator("#threshold").fill(str(page.evaluate(f"state.view.thresholds.indexOf({threshold})")))
        assert share("samples") == pytest.approx(np.mean(first["value_db"] > threshold), abs=0.006)
        assert share("area") == pytest.approx(np.nanmean(maps.Coverage.of(db, threshold).probability), abs=0.006)
    zoom = page.evaluate("map.getZoom()")
    page.locator("#worst button").first.click()
    assert page.evaluate("map.getZoom()") > zoom
    for layer in page.locator("#layers input, #overlays input").all():
        layer.click()
    choose(page, "Quantity", "latency")
    assert share("samples") == pytest.approx(np.mean(first["latency"] < 100), abs=0.006)
    choose(page, "Floor", "2")
    expected = db.query([[701, 1]], floor=2, quantity="latency").value_db[0]
    assert float(clicked(page, 1, 701).split()[0]) == pytest.approx(expected, rel=0.01)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.pdf().startswith(b"%PDF")


def test_the_page_opens_with_the_verdict_and_the_five_worst_areas(show, tmp_path):
    table = drives(2, length_m=6000).assign(cell_id=lambda own: np.where(own["x"] < 3000, NAME[9:], "b"))
    is_weak = (table["x"] % 900 < 300) | table["x"].between(550, 600)
    table["value_db"] = np.where(is_weak, -114 - table["x"] // 900, -100.0)
    db = maps.ChannelDatabase.build(maps.Log(table, unit="dBm"), 10)
    maps.write_page(db, tmp_path / "r.html", held_out=False)
    page, areas = show(tmp_path / "r.html"), maps.diagnose(db).areas
    assert (len(areas), page.inner_text("#verdict.fail")) == (7, maps.check(db).sentence)
    listed = page.locator("#worst .findings li, #areas li").all_inner_texts()
    assert all(own in text for own, text in zip(areas["evidence"], listed, strict=True))
    assert page.locator("#worst .findings li").count() == page.locator("#map .tag").count() == 5
    assert page.locator("#holes tbody tr").count() == len(maps.Coverage.of(db).holes) - 7 == 1
    page.locator("#worst button").nth(1).click()
    assert areas["evidence"][1] in page.inner_text(".leaflet-popup-content")
    assert page.evaluate("map.getCenter().lng") == pytest.approx(areas["x"][1], abs=150)
    page.locator("#handovers button").click()
    assert page.evaluate("map.getCenter().lng") == pytest.approx(3000, abs=50)

    own = maps.check(db, "level > -110 in 5%", zones={NAME: shapely.box(-1, -99, 4000, 99)})
    maps.write_page(db, tmp_path / "r.html", held_out=False, acceptance=own)
    assert NAME in show(tmp_path / "r.html").inner_text("#verdict.pass") == own.sentence


def test_each_zones_verdict_is_listed_and_drawn(show, tmp_path):
    table = drives(2, length_m=6000).assign(value_db=lambda own: np.where(own["x"] < 3000, -80.0, -104))
    db = maps.ChannelDatabase.build(maps.Log(table, unit="dBm"), 10)
    zones = {"good": shapely.box(-9, -99, 2900, 99), NAME: shapely.box([3100, 5000], -99, [4000, 6000], 99)}
    found = maps.check(db, "level > -100 in 50%", zones=zones | {NAME: shapely.multipolygons(zones[NAME])})
    coverage = maps.Coverage.of(db, found.threshold_db)
    maps.write_page(db, tmp_path / "r.html", coverage, held_out=False, acceptance=found)
    page = show(tmp_path / "r.html")
    rows = [own.split("\t") for own in page.locator("#checks tbody tr").all_inner_texts()]
    assert [(own[0], own[2]) for own in rows] == [(NAME, "Fail"), ("good", "Pass")]
    assert [page.locator(f"path.zone.{state}").count() for state in ("fail", "pass")] == [2, 1]
    assert "above -100" in page.inner_text("#figures")
    page.locator("#checks button").first.click()
    assert page.evaluate("map.getCenter().lng") == pytest.approx(4550, abs=50)


def test_a_large_map_is_thinned_to_fit_and_keeps_its_figures(show, tmp_path, road, monkeypatch):
    maps.write_page(road[1], whole := tmp_path / "whole.html", held_out=False)
    figures = show(whole).inner_text("#figures")
    monkeypatch.setattr(pages, "_MAPS_BYTES", 80_000)
    maps.write_page(road[1], thin := tmp_path / "thin.html", held_out=False)
    assert thin.stat().st_size < whole.stat().st_size
    assert show(thin).inner_text("#figures") == figures


def test_the_comparison(show, tmp_path):
    before, after = drives(4, pass_db=1, length_m=1500), drives(4, 1, pass_db=1, length_m=1500)
    after["value_db"] -= 25 * after["x"].between(500, 900)
    change = maps.compare(*(maps.Log(table, unit="dBm") for table in (before, after)), -105)
    maps.write_comparison_page(change, tmp_path / "change.html")
    page = show(tmp_path / "change.html")
    text = clicked(page, 1, 661)
    assert (float(text.split()[0]), "hole opened" in text) == (pytest.approx(-25, abs=3), True)
    choose(page, "Map", "After")
    assert "dBm" in clicked(page, 1, 661)


def test_a_ranking_shows_the_best_and_each_ones_map(show, tmp_path):
    x = np.arange(0.0, 2000, 10)
    levels = {"West": -70 - x / 50, NAME: -100 + x / 50}
    parts = [pd.DataFrame({"x": x, "y": 0.0, "value_db": own, "operator": name}) for name, own in levels.items()]
    ranking = maps.rank(maps.Log(pd.concat(parts, ignore_index=True)))
    maps.write_ranking_page(ranking, tmp_path / "best.html")
    page = show(tmp_path / "best.html")
    assert page.inner_text("#ranking-verdict") == ranking.sentence
    assert f"{NAME} over West" in page.inner_text("#differences")
    assert [clicked(page, 0, east).split("\n")[0] for east in (100, 1900)] == ["West", NAME]
    page.get_by_label("Lead").check()
    assert "Lead over the next" in page.inner_text("#legend")
    choose(page, "Map", "West")
    assert float(clicked(page, 0, 1000).split()[0]) == pytest.approx(-90, abs=0.5)


def test_a_plan_and_its_change_tell_measured_ground_from_predicted(show, tmp_path):
    hills, _, _, plan = surveyed()
    maps.write_plan_page(maps.compare(plan, plan.with_sites(hills.sites[3:])), tmp_path / "plan.html")
    page, xy = show(tmp_path / "plan.html"), np.vstack([centers for centers, _ in plan.tiles.batches()])
    assert "switched off" in page.inner_text("#changes")
    choose(page, "Map", "Before")
    assert "<b>one</b>" in page.inner_text("#candidates")
    for name, flag in ("Measured", 1), ("Predicted", 0):
        place = xy[plan.tiles.flat[:, 3] == flag][100]
        text = clicked(page, *(own.item() for own in unproject(place, plan.crs)))
        assert f"{name} ground" in text
        assert float(text.split()[0]) == pytest.approx(plan.query(place)["value_db"][0], abs=0.2)
        assert f"of {name.lower()} ground" in page.inner_text(f"#{name.lower()}-ground")
