"""Trajectories of Sionna's CDL, UMi and UMa, as channels that fastchan has no model of."""

import numpy as np

from fastchan import phy

CARRIER_HZ, STEP_S = 3.5e9, 1e-3
MODELS = ("CDL-A", "CDL-B", "CDL-C", "CDL-D", "CDL-E", "UMi", "UMa")
_CDL_SPREADS_NS = {"A": 100, "B": 300, "C": 300, "D": 30, "E": 100}


def recorded(model: str, doppler_hz: float, seconds: float, seed: int) -> phy.Recorded:
    """An uplink from one omnidirectional antenna to two, half a wavelength apart, moving in a random direction."""
    import torch
    from sionna.phy import config
    from sionna.phy.channel import gen_single_sector_topology, tr38901

    config.seed = seed
    speed, steps = doppler_hz * 299_792_458 / CARRIER_HZ, round(seconds / STEP_S) + 1
    user, base = (tr38901.AntennaArray(1, count, "single", "V", "omni", CARRIER_HZ) for count in (1, 2))
    if model.startswith("CDL"):
        heading = np.random.default_rng(seed).uniform(0, 2 * np.pi)
        velocity = torch.tensor([speed * np.cos(heading), speed * np.sin(heading), 0], dtype=torch.float32)
        spread_s = _CDL_SPREADS_NS[model[-1]] * 1e-9
        cdl = tr38901.CDL(model[-1], spread_s, CARRIER_HZ, user, base, "uplink", ut_velocity=velocity)
        gains, delays = cdl(1, steps, 1 / STEP_S)
    else:
        scene = getattr(tr38901, model)(CARRIER_HZ, "low", user, base, "uplink", False, False)
        scene.set_topology(
            *gen_single_sector_topology(1, 1, model.lower(), min_ut_velocity=speed, max_ut_velocity=speed)
        )
        gains, delays = scene(steps, 1 / STEP_S)
    # Sionna's axes are batch, receiver, its antenna, transmitter, its antenna, path and time.
    paths = gains[0, 0, :, 0].permute(3, 0, 1, 2)
    return phy.Recorded(paths, delays[0, 0, 0], STEP_S, f"{model} {doppler_hz:g} Hz")
