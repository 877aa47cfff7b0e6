"""Runs the Python examples and the `fastchan` commands of the README and the manual."""

import gzip
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastchan import cli, phy
from made_up_hills import write_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def name_of(page):
    return f"{page.parent.name}/{page.stem}"


def examples(page):
    for language, code in BLOCK.findall(page.read_text()):
        lines = [code] if language == "python" else [line for line in code.splitlines() if line.startswith("fastchan ")]
        yield from ((language, line) for line in lines)


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = Path(shutil.copy(ROOT / "tests/data/logs/gnettrack.txt", "drive.txt"))
    table = pd.read_csv(log, sep="\t", index_col=False, dtype=str).rename(columns={"Level": "RSRP (dBm)"})
    table["Timestamp"] = table["Timestamp"].str.replace("03.14", "03.16")
    Path("monday.csv.gz").write_bytes(gzip.compress(table.to_csv(index=False).encode()))
    table.to_excel("tuesday.xlsx", index=False)
    columns = ["Latitude", "Longitude", "Altitude", "LAC", "LAC", "LAC", "Node", "RSRP (dBm)"]
    table[columns].to_csv("cellmapper.csv", header=False, index=False)
    shutil.copy(ROOT / "tests/data/faults/formats/lora_lost_packets.csv", "uplinks.csv")
    Path("sites.csv").write_text("id,lat,lon,azimuth\n5001-11,48.209,16.37,60\n")
    rival = table.assign(Operator="00102", Operatorname="Rival", Timestamp=table["Timestamp"].str.replace(".16", ".17"))
    pd.concat([table, rival]).to_csv("operators.csv", index=False)
    Path("zones.geojson").write_text('{"type": "Polygon", "coordinates": [[[16, 48], [17, 48], [16, 49], [16, 48]]]}')
    corners = "".join(f'<rtept lat="{lat}" lon="{lon}"/>' for lat, lon in table[columns[:2]].to_numpy()[:20])
    Path("way.gpx").write_text(f"<gpx><rte>{corners}</rte></gpx>")
    np.save("capture.npy", phy.sound("EPA5", phy.SRS(), 30, 10, 0, continuous=True))


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=name_of)
def test_the_examples_run(page, users_files):
    namespace = {}
    if "python examples/hills.py" in page.read_text():
        write_files(".")
    for language, code in examples(page):
        if language == "python":
            exec(code, namespace)
            continue
        words = shlex.split(code, comments=True)[1:]
        cli.app(words, standalone_mode=False)
        assert all(Path(words[i + 1]).stat().st_size for i, word in enumerate(words) if word == "-o")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=name_of)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
