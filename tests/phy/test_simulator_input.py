"""The simulator's arguments as researchers really give them."""

import numpy as np
import pytest

from fastchan import link, phy

FOUR = phy.Channel("CDL-C", doppler_hz=5, delay_spread_ns=100, rx_array=phy.PanelArray(2, 2))


@pytest.mark.parametrize(("plain", "numpy"), [(1, np.int64(1)), ("val", np.str_("val"))])
def test_numpy_streams_and_ranges_are_the_plain_ones(plain, numpy):
    one, other = (
        phy.Batches("EVA5", [0], [0], seed=7, stream=stream, snr_db=(0, 30), doppler_hz=hz, device="cpu").batch(0)
        for stream, hz in ((plain, 5), (numpy, np.array(5.0)))
    )
    np.testing.assert_array_equal(one[0], other[0])


def test_a_spread_that_cannot_be_reached_is_named():
    with pytest.warns(UserWarning, match=r"aoa spread is 30°, not 60°"):
        phy.tap_gains(phy.Channel("CDL-D", delay_spread_ns=100, angle_spreads_deg={"aoa": 60}), [0], seed=1)


def test_any_channel_of_a_list_can_set_the_antennas():
    assert phy.frequency_response(["CDL-B300-70", FOUR], [0], [0], seed=1).shape[:2] == (2, 4)


def test_what_cannot_run_is_refused_at_once():
    with pytest.raises(ValueError, match="num_rx=4"):
        link.Environment(["EVA30", FOUR], render_mode=None)
    with pytest.raises(ValueError, match="TDL-C needs a delay spread"):
        phy.tap_gains("TDL-C", [0], seed=1, doppler_hz=5)
