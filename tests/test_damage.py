"""Every stored format, damaged everywhere: each copy is refused by name, or gives exactly what the whole file gives."""

import faulthandler
from pathlib import Path

import h5py
import numpy as np
import pytest

from fastchan import maps, phy, wct

DATA = Path(__file__).parent / "data"
FORMAT_1 = {
    "database": DATA / "database_format_1.nc",
    "data set": DATA / "format_1/dataset.h5",
    "network": DATA / "format_1/network.safetensors",
    "checkpoint": DATA / "format_1/checkpoint.safetensors",
}
SET = phy.Dataset(["AWGN", "EVA5"], phy.SRS(4, comb=4, num_symbols=1), 20, [15], seed=1, impairments=phy.Impairments())


def network():
    return wct.SingleTask(SET.channels, SET.srs, compact=True, hidden=[4])


def use(kind, path):
    """All that the file decides."""
    if kind == "database":
        db = maps.ChannelDatabase.load(path)
        tiles = [*(own.served.tiles for own in db.maps.values()), *(own._tiles for own in db.layers.values())]
        return db.recipe, db.crs, db.unit, db.records.to_csv(), [(t.keys.tolist(), t.planes.tobytes()) for t in tiles]
    if kind == "data set":
        with phy.open_dataset(path) as (dataset, file):
            return dataset, [file[name][:].tobytes() for name in ("y", "label", "snr_db")]
    model = (
        wct.load(path) if kind == "network" else network().fit(SET.slots(), SET.labels()[0], epochs=3, checkpoint=path)
    )
    return model.history_, model.predict_proba(SET.slots()).tolist()


def write(kind, path):
    if kind == "database":
        maps.ChannelDatabase.build(maps.read_log(DATA / "logs/gnettrack.txt"), 20).save(path)
    elif kind == "data set":
        SET.save(path)
    else:
        model = network().fit(SET.slots(), SET.labels()[0], epochs=3, checkpoint=path if kind == "checkpoint" else None)
        if kind == "network":
            model.save(path)


@pytest.fixture
def watchdog():
    """HDF5 can loop where no signal reaches it."""
    faulthandler.dump_traceback_later(300, exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


def count_refusals(kind, path, copies):
    whole, refused = use(kind, path), 0
    for where, content in copies:
        path.write_bytes(content)
        try:
            found = use(kind, path)
        except ValueError as error:
            refused += 1
            found = whole if str(path) in str(error) else error
        assert found == whole, where
    return refused


def zeroed(content):
    for start in range(0, len(content), 512):
        if any(content[start : start + 512]):
            yield start, (content[:start] + bytes(512) + content[start + 512 :])[: len(content)]


def flipped(content, places):
    rng = np.random.default_rng(0)
    for place in places:
        copy = bytearray(content)
        copy[place] ^= 1 << rng.integers(8)
        yield place, copy


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("kind", FORMAT_1)
def test_every_zeroed_sector(kind, version, tmp_path, watchdog):
    path = tmp_path / "file"
    write(kind, path) if version == 2 else path.write_bytes(FORMAT_1[kind].read_bytes())
    copies = list(zeroed(path.read_bytes()))
    assert count_refusals(kind, path, copies) > len(copies) / 2


@pytest.mark.parametrize("kind", FORMAT_1)
def test_a_flipped_bit_in_every_sector(kind, tmp_path, watchdog):
    write(kind, path := tmp_path / "file")
    content, rng = path.read_bytes(), np.random.default_rng(1)
    used = np.flatnonzero(np.frombuffer(content, np.uint8))
    places = [rng.choice(used[used // 512 == sector]) for sector in np.unique(used // 512)]
    assert count_refusals(kind, path, flipped(content, places)) > len(places) / 3


@pytest.mark.parametrize(
    ("kind", "version", "text"),
    [
        ("database", 2, b"EPSG:32633"),
        ("database", 2, b'"resolution": 20.0'),
        ("database", 1, b'"resolution": 5.0'),
        ("data set", 2, b'"seed": 1'),
        *[("network", version, text) for version in (1, 2) for text in (b"layers.0.bias", b"format_version")],
        *[("checkpoint", version, b"adam1/exp_avg_sq") for version in (1, 2)],
    ],
)
def test_settings_and_names_are_checked(kind, version, text, tmp_path):
    path = tmp_path / "file"
    write(kind, path) if version == 2 else path.write_bytes(FORMAT_1[kind].read_bytes())
    content = path.read_bytes()
    assert text in content
    path.write_bytes(content.replace(text, text[:-1] + bytes([text[-1] ^ 1])))
    with pytest.raises(ValueError, match="damaged"):
        use(kind, path)


@pytest.mark.parametrize("version", [1, 2])
def test_unknown_cells_overwritten_with_zero(version, tmp_path):
    path = tmp_path / "file"
    write("database", path) if version == 2 else path.write_bytes(FORMAT_1["database"].read_bytes())
    with h5py.File(path, "a") as file:
        for name in "value_db", "std_db":
            file[name][:] = np.nan_to_num(file[name][:])
    with pytest.raises(ValueError, match="damaged"):
        maps.ChannelDatabase.load(path)


def test_format_1_opens_whole(tmp_path):
    with phy.open_dataset(FORMAT_1["data set"]) as (dataset, file):
        assert dataset == SET
        np.testing.assert_allclose(file["y"][:], SET.slots(), atol=1e-4)
    stored = wct.load(FORMAT_1["network"])
    np.testing.assert_allclose(stored.predict_proba(SET.slots(0, 2))[:, 0], [0.525295, 0.510798], atol=1e-4)
    (path := tmp_path / "checkpoint").write_bytes(FORMAT_1["checkpoint"].read_bytes())
    history, probabilities = use("checkpoint", path)  # it had run one epoch of three
    assert history[0] == stored.history_[0]
    np.testing.assert_allclose(probabilities, stored.predict_proba(SET.slots()), atol=1e-4)


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_belongs_to_its_data_and_labels(version, tmp_path):
    path, y, labels = tmp_path / "file", SET.slots(), SET.labels()[0]
    write("checkpoint", path) if version == 2 else path.write_bytes(FORMAT_1["checkpoint"].read_bytes())
    changed = y.copy()
    changed[-1 if version == 2 else slice(1, None), 0] *= 3
    for slots, names in (y, 1 - labels), (changed, labels):
        with pytest.raises(ValueError, match="other data, labels or settings"):
            network().fit(slots, names, epochs=3, checkpoint=path)
