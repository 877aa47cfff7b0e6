"""What a CDL and a drop share: two arrays, and the launches that draw rays between them and sum those."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan import _jobs as jobs
from fastchan._backend import Array, Backend, Resident
from fastchan.phy.channels.antennas import SLANTS_DEG, PanelArray
from fastchan.phy.synthesis.paths import per_row


class Ends:
    """The base station's and the user's array, with their antennas in the order of the links."""

    def __init__(self, tx: PanelArray, rx: PanelArray, direction: str) -> None:
        order = 1 if direction == "downlink" else -1  # from (tx, rx) to (base station, user)
        self.base, self.user = (tx, rx)[::order]
        links = np.arange(tx.num_antennas * rx.num_antennas).reshape(tx.num_antennas, -1)
        (base_places, of_base), (user_places, of_user) = self.base._positions(), self.user._positions()
        # As [base station's position, user's, their slants], in which the last place lies opposite the first.
        links = (links if order > 0 else links.T)[of_base[:, None, :, None], of_user[:, None]]
        at_base, at_user = np.indices(links.shape[:2]).reshape(2, -1)[:, : (links[..., 0, 0].size + 1) // 2]
        both = links[at_base, at_user], links[::-1, ::-1][at_base, at_user]
        self._places = Resident(np.hstack([base_places[at_base], user_places[at_user]]).astype(np.float32))
        self._links = Resident(np.stack(both, axis=-1, dtype=np.int32))
        self._slants = [
            Resident((np.resize(SLANTS_DEG[array.polarization], 2) / 360).astype(np.float32))
            for array in (self.base, self.user)
        ]
        self._num_values = 4 + 2 * self.base.num_slants * self.user.num_slants

    def bytes_per_set(self, num_rays: int, tap_stride: int) -> int:
        return num_rays * tap_stride * (8 + 4 * self._num_values)

    def empty_rays(self, backend: Backend, count: int, num_rays: int, num_taps: int, tap_stride: int) -> jobs.Rays:
        return jobs.Rays(
            values=backend.xp.empty((count, num_rays, self._num_values, tap_stride), np.float32),
            cosines=backend.xp.empty((count, num_rays, tap_stride)),
            count=count,
            num_rays=num_rays,
            base_slants=self.base.num_slants,
            user_slants=self.user.num_slants,
            num_taps=num_taps,
            tap_stride=tap_stride,
        )

    def panels(self, backend: Backend, *orientations: Array) -> dict[str, Any]:
        """For `jobs.DrawRays`, from the base station's and the user's orientations [row, 3] in turns."""
        return {
            name: jobs.Panel(
                orientations=per_row(turns), slants=slants.on(backend), is_directional=array.pattern != "isotropic"
            )
            for name, array, slants, turns in zip(
                ("base", "user"), (self.base, self.user), self._slants, orientations, strict=True
            )
        }

    def sum(self, backend: Backend, **fields: Any) -> None:
        backend.run(jobs.SumRays(places=self._places.on(backend), links=self._links.on(backend), **fields))


@lru_cache(maxsize=16)
def ends_for(tx: PanelArray | None, rx: PanelArray | None, num_tx: int, num_rx: int, direction: str) -> Ends:
    for name, array, count in ("tx_array", tx, num_tx), ("rx_array", rx, num_rx):
        if array is not None and array.num_antennas != count:
            raise ValueError(f"{name} has {array.num_antennas} antennas, but {count} are asked for")
    return Ends(tx or PanelArray(1, num_tx), rx or PanelArray(1, num_rx), direction)


def orientations(arrays: list[PanelArray | None], default_bearing_deg: float) -> NDArray[np.float64]:
    """[array, 3], in turns."""
    return np.array([(array and array.orientation_deg) or (default_bearing_deg, 0, 0) for array in arrays]) / 360
