"""The mean power that patterns and polarisation leave a clustered delay line."""

import numpy as np
from numpy.typing import NDArray

from fastchan.phy.channels.antennas import PanelArray


def cluster_power(
    base: PanelArray,
    user: PanelArray,
    angles: dict[str, NDArray[np.float64]],
    powers: NDArray[np.float64],
    xpr_db: float,
) -> float:
    """Over links and realisations. `angles` and `powers` are [cluster, ray], with the direct path last."""
    scattered, direct = [], []
    for array, azimuth, zenith, bearing_deg in (base, "aod", "zod", 0), (user, "aoa", "zoa", 180):
        seen = array._seen_from(angles[azimuth][:, :, None], angles[zenith][:, None], bearing_deg)
        fields = seen[..., 2:].reshape(*seen.shape[:-1], 2, 2)[..., : array.num_slants, :]
        # Rays couple each of a cluster's azimuths with each zenith alike, and the two ends independently.
        scattered.append(np.mean(fields[:, :-1, :-1] ** 2, axis=(1, 2, 3)))
        direct.append(fields[0, -1, -1])
    leak = 10 ** (-xpr_db / 10)
    clusters = np.vecdot(scattered[0] @ [[1, leak], [leak, 1]], scattered[1])
    coupling = (direct[0] * [1, -1]) @ direct[1].T
    return float(powers[:, :-1].sum(axis=1) @ clusters + powers[0, -1] * np.mean(coupling**2))
