from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

from fastchan import phy

CUSTOM = phy.Channel(phy.Taps([0, 90], [0, -3]), 5, rx_correlation=[[1, 0.3j], [-0.3j, 1]])
DATASET = phy.Dataset(["AWGN", CUSTOM], phy.SRS(4), 30, [0, 20], seed=3, impairments=phy.Impairments(gain_db=0))


def test_a_saved_set_holds_its_rows_and_configuration(tmp_path):
    DATASET.save(tmp_path / "set.h5")
    with phy.open_dataset(tmp_path / "set.h5") as (dataset, file):
        assert dataset == DATASET
        np.testing.assert_array_equal(file["y"][17:95], DATASET.slots(17, 95))
        assert file["label"][:].tolist() == [0] * 60 + [1] * 60
        assert file["snr_db"][::30].tolist() == [0, 20, 0, 20]
        assert np.mean(abs(file["y"][:60].reshape(2, -1)) ** 2, axis=1) == pytest.approx([2, 1.01], rel=0.1)


def test_types_snrs_and_splits_share_no_draws():
    noisy = replace(DATASET, snr_db=[-60, -61])
    groups = np.vstack([replace(noisy, split=split).slots().reshape(4, -1) for split in ("train", "test")])
    np.testing.assert_allclose(abs(np.corrcoef(groups)), np.eye(8), atol=5 / groups.shape[1] ** 0.5)


def test_channels_of_one_name_share_no_draws():
    channels = [phy.Channel("CDL-C", delay_spread_ns=100, angle_spreads_deg={"aoa": spread}) for spread in (30, 45)]
    sets = [phy.Dataset(channel, phy.SRS(4), 2000, [30], seed=1).slots()[:, 0, 0, 0, 0] for channel in channels]
    assert abs(np.corrcoef(sets)[0, 1]) < 5 / 2000**0.5


@pytest.mark.filterwarnings("ignore:the aoa spread")
def test_an_opened_set_gives_its_files_rows_where_synthesis_has_changed(tmp_path):
    """The file was written when angles were scaled by the ratio of spreads, as in version 0.2.0."""
    with phy.open_dataset(Path(__file__).parents[1] / "data/scaled_angles_format_2.h5") as (dataset, file):
        np.testing.assert_array_equal(dataset.slots(1, 4), file["y"][1:4])
        assert not np.allclose(replace(dataset).slots(), file["y"], atol=0.1)
    with pytest.raises(ValueError, match="keep its file open"):
        dataset.slots()
    DATASET.save(tmp_path / "set.h5")
    with phy.open_dataset(tmp_path / "set.h5") as (dataset, file):
        stored = file["y"][:]
    np.testing.assert_array_equal(dataset.slots(), stored)


def test_a_failed_save_keeps_the_old_file(tmp_path):
    def batches():
        yield DATASET.slots(0, 5)
        raise KeyboardInterrupt

    (tmp_path / "set.h5").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        DATASET.save(tmp_path / "set.h5", batches=batches())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(OSError, match="GB free"):
        replace(DATASET, num_slots=10**12).save(tmp_path / "set.h5")


@pytest.mark.parametrize(
    ("attribute", "value", "message"), [("format", "x", "not a data set"), ("format_version", 9, "newer")]
)
def test_foreign_and_newer_files(tmp_path, attribute, value, message):
    DATASET.save(tmp_path / "set.h5")
    with h5py.File(tmp_path / "set.h5", "a") as file:
        file.attrs[attribute] = value
    with pytest.raises(ValueError, match=message), phy.open_dataset(tmp_path / "set.h5"):
        pass
