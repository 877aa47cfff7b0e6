"""What the front end found in a capture, in words."""

from typing import Any

from fastchan.cli import options as o

_SENTENCES = {
    "MISSING": "Nothing of our user, so counted as missing",
    "OTHER_USERS": "Users or ports at other cyclic shifts, which were removed",
    "SPUR": "Spurs, whose tones were left out",
    "INTERFERENCE": "Interference, which the SINR counts",
    "SMOOTHED": "Estimates smoothed over tones, with the noise taken from what is left",
    "DEAD_ANTENNA": "A dead antenna, which was left out",
    "DUPLICATE_ANTENNA": "A duplicated antenna, which was left out",
    "NOISE_UNKNOWN": "Too little room to measure the noise",
}
_LEAST_SHARE = 0.01  # of the slots; fading and chance flag fewer


def flag_names(flags: Any) -> Any:
    """For each slot, the names of its bits in lower case, joined by spaces."""
    import numpy as np

    from fastchan.phy import Flag

    distinct, which = np.unique(flags, return_inverse=True)
    return np.array([" ".join(str(bit.name).lower() for bit in Flag(int(own))) for own in distinct], object)[which]


def antenna_names(left_out: Any) -> Any:
    """For each slot, the numbers of the antennas `left_out` [slot, rx], joined by spaces."""
    import numpy as np

    names = np.full(len(left_out), "", object)
    for rx in np.flatnonzero(left_out.any(axis=0)):
        names[left_out[:, rx]] += f"{rx} "
    return [name.rstrip() for name in names] if left_out.any() else names


def say_findings(table: Any) -> None:
    """From the columns `flags` and `left_out` of all slots."""
    flags, antennas = (table[name].value_counts() for name in ("flags", "left_out"))
    for name, sentence in _SENTENCES.items():
        if (count := sum(n for own, n in flags.items() if name.lower() in own.split())) > _LEAST_SHARE * len(table):
            o.say(f"{sentence}: {count:,} of {len(table):,} slots")
    for own, count in antennas.items():
        if own and count > _LEAST_SHARE * len(table):
            o.say(f"Left out rx {own.replace(' ', ', ')}, counted from 0: {count:,} of {len(table):,} slots")
