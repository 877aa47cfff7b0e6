"""How sure a change must be, and changes that are only another phone."""

import numpy as np
import pandas as pd
import pytest

from fastchan import maps
from fastchan.maps.analysis.comparison import SAME, WORSE
from made_up_logs import drives


def compared(before, after):
    return maps.compare(*(maps.Log(table, unit="dBm") for table in (before, after)), -130)


def shifted(table, shift_db, device):
    return table.assign(value_db=table["value_db"] + shift_db, device=device)


def test_a_change_is_clear_at_99_percent():
    table = drives(4, 1)
    verdict, z = compared(drives(4), shifted(table, -table["x"] / 200, "")).tiles.flat[:, 2:].T
    assert set(verdict[(z < -1.7) & (z > -2.5)]) == {SAME}
    assert set(verdict[z < -2.6]) == {WORSE}


def test_a_phone_that_is_in_both_surveys_gives_the_offset():
    after = pd.concat([shifted(drives(8, 1), -9, "b"), shifted(drives(6, 2), -3, "a")]).assign(cell_id="1")
    found = compared(shifted(drives(8), 0, "a").assign(cell_id="1"), after).summary()
    assert found["mean_change"] == pytest.approx(-3, abs=1)
    assert "b reads -" in found["notes"][0]


def test_what_all_transmitters_share_is_the_phones_offset_and_a_loss_of_one_remains():
    table = drives(4, 1)
    change = compared(shifted(drives(4), 0, "a"), shifted(table, -8 - 15 * (table["cell_id"] == "2"), "b"))
    planes = change.tiles.at(np.array([[250.0, 0], [1250, 0], [2250, 0]]))
    assert (planes[:, 2].tolist(), planes[1, 0]) == ([SAME, WORSE, SAME], pytest.approx(-15, abs=5))
    assert "5 of 6 transmitters share" in change.notes[0]


def test_one_transmitter_cannot_tell_a_phone_from_a_loss():
    before, after = (shifted(drives(4, seed), -8 * seed, name).assign(cell_id="1") for seed, name in enumerate("ab"))
    found = compared(before, after).summary()
    assert found["mean_change"] == pytest.approx(-8, abs=1)
    assert "whose offset is part of the change" in found["notes"][0]
