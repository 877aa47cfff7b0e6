"""How many passes go by a place."""

import numpy as np

from fastchan import _jobs as jobs
from fastchan._arrays import Mask, Rows, Vector
from fastchan._backend import backend_for
from fastchan.maps.spatial.kdtree import KDTree, Targets

_NEIGHBORS = 48


class PassCount:
    """Of `passes` at `xy`, which are -1 off any route. One that goes by at `reach_m` counts for 1/e."""

    def __init__(self, xy: Vector, passes: Rows, reach_m: float, device: str | None = None) -> None:
        self._reach_m, self._device = reach_m, device
        with backend_for(device=device) as backend:
            self._tree, self._passes = KDTree(backend, backend.array(xy)), backend.array(passes, np.int32)

    def __call__(self, xy: Vector) -> tuple[Vector, Mask]:
        """That count, and whether only one pass goes by the stretch of route that is nearest."""
        with backend_for(device=self._device) as backend:
            number, alone = backend.xp.empty(len(xy)), backend.xp.empty(len(xy), bool)
            backend.run(
                jobs.CountPasses(
                    tree=self._tree.struct,
                    targets=Targets.at(backend, backend.array(xy)).struct,
                    k=min(_NEIGHBORS, self._tree.size),
                    passes=self._passes,
                    reach=self._reach_m,
                    number=number,
                    alone=alone,
                )
            )
            return backend.to_host(number), backend.to_host(alone)
