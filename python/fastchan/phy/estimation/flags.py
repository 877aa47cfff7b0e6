"""What was found in an occasion of SRS."""

from enum import IntFlag


class Flag(IntFlag):
    """The bits of an estimate's `flags`.

    Attributes:
        MISSING: The occasion holds zeros, or nothing of our user. It counts for nothing.
        OTHER_USERS: Users at other cyclic shifts were removed, or from each port the other ports on its comb.
        SPUR: Single loud tones were left out.
        INTERFERENCE: Some resource blocks or all hold more than noise, and the SINRs count it.
        SMOOTHED: The estimates had been smoothed over tones. The noise is that from before.
        DEAD_ANTENNA: A stream without signal was left out.
        DUPLICATE_ANTENNA: A copy of another stream was left out.
        NOISE_UNKNOWN: The occasion does not show its noise.
        JUMPS: The receiver's phase, gain or timing changes between occasions.
        BY_ENVELOPE: The Doppler is that of the envelope, since a direct path or the receiver may govern the phase.
        ALIASED: The channel may fade faster than this period can show.

    Examples:
        >>> y = phy.sound("EVA5", phy.SRS(), 1, 10, seed=7, impairments=phy.Impairments(spurs=1))
        >>> phy.Flag(int(phy.estimate(y, phy.SRS()).flags[0])).name
        'SPUR'
    """

    # The first eight are also in csrc/jobs/estimation.hpp.
    MISSING = 1
    OTHER_USERS = 2
    SPUR = 4
    INTERFERENCE = 8
    SMOOTHED = 16
    DEAD_ANTENNA = 32
    DUPLICATE_ANTENNA = 64
    NOISE_UNKNOWN = 128
    JUMPS = 256
    BY_ENVELOPE = 512
    ALIASED = 1024
