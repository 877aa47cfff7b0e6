"""Slow, obvious references for the link."""


def combined_sinr(gain, noise, rx=2):
    """After maximum-ratio combining with a channel from 12 noisy pilots; `gain` is the sum of |h|² over antennas."""
    error = noise / 12
    return gain * gain / (gain * (noise + error) + rx * noise * error)
