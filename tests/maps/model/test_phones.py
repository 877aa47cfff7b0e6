import tracemalloc

import numpy as np
import pandas as pd

from fastchan.maps.model.phones import Phones


def test_a_fleets_offsets_take_memory_in_step_with_its_rows():
    rng, (square, phone) = np.random.default_rng(0), np.divmod(np.arange(100 * 200), 200)
    offsets_db = rng.normal(0, 3, 200)
    values = rng.normal(-90, 8, 100)[square] + offsets_db[phone] + rng.normal(0, 1, len(phone))
    rows = pd.DataFrame({"x": 100.0 * square, "y": 0.0, "value_db": values, "device": phone.astype(str)})
    rows = rows.assign(cell_id="a", role=0)
    Phones.fit(rows[:400])  # loads SciPy
    tracemalloc.start()
    phones = Phones.fit(rows, "0")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * len(rows)  # a term for each two phones of a square takes 5,000 bytes a row
    found = [phones.of(str(own), ["a"])[0] for own in range(200)]
    np.testing.assert_allclose(found, offsets_db - offsets_db[0], atol=0.6)
