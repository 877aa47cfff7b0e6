"""The link model beside Sionna's decoder on fading channels: the SNR at which each gives 10% BLER.

    python bench/link/check_fading.py

Both see the same realisations. The decoder gets the SINR of every resource element, and the model its usual few.
"""

import numpy as np
from nr_code import Code, fit_waterfall
from scipy import optimize, special

from fastchan import link, phy
from fastchan.link.mcs import code_blocks
from fastchan.link.receiver import PILOTS_AVERAGED

POINTS = [("EPA5-high", 16, 4), ("EVA5-low", 16, 12), ("EVA70-high", 8, 19), ("ETU300-low", 8, 9), ("ETU70-low", 4, 27)]
DECODED, REALIZATIONS = 160, 20_000


def compare(name: str, num_rb: int, mcs: int) -> tuple[float, float, float]:
    """The model's SNR for 10% BLER, and the decoder's with its standard error."""
    setup, channel = link.Link(phy.SRS(num_rb)), phy.Channel.parse(name)
    schemes, rng = setup.schemes, np.random.default_rng(mcs)
    slots = 1000 * np.arange(REALIZATIONS)

    def effective(snr_db: float) -> np.ndarray:
        spans = np.tile(setup.band.spans(0, num_rb), (len(slots), 1, 1))
        return setup._quality_db(channel, slots, np.full(len(slots), snr_db), spans, 0, "check")[:, 0]

    modelled = optimize.brentq(lambda snr: schemes.bler(effective(snr))[:, mcs].mean() - 0.1, -10, 45, xtol=0.01)
    # Decoding is slow, so it is spent on the realisations that could go either way, within 2 dB of the waterfall.
    margin = effective(modelled)[:, schemes.order[mcs]] - schemes.middle_db[mcs]
    chosen = rng.choice(np.flatnonzero(abs(margin) < 2), DECODED, replace=False)
    blocks, block_bits = code_blocks(int(schemes.bits[mcs]), schemes.rate[mcs])
    assert blocks == 1
    code, failed = Code(int(schemes.qm[mcs]), block_bits, setup.data_elements), []
    symbols = np.delete(np.arange(setup.data_symbols), [2, 11])
    for batch in np.split(slots[chosen], DECODED // 16):
        times = (batch[:, None] + (symbols + 0.5) / 14).ravel() * 1e-3
        h = phy.frequency_response(
            channel, times, 15e3 * (np.arange(12 * num_rb) - 6 * num_rb), seed=0, stream="check", num_rx=2
        )
        gain = (abs(h) ** 2).sum(axis=(0, 1, 2)).reshape(len(batch), -1)
        snr = gain * 10 ** (modelled / 10)
        failed.append(code.errors(snr**2 / (snr + (snr + 2) / PILOTS_AVERAGED), rng))

    # The decoder's failures, as a probit in the model's margin, give its BLER over all realisations.
    def decoded_snr(rows: np.ndarray) -> float:
        middle, width = fit_waterfall(margin[chosen][rows], np.concatenate(failed)[rows])
        slope = (
            np.median(effective(modelled + 0.5)[chosen, schemes.order[mcs]] - schemes.middle_db[mcs] - margin[chosen])
            / 0.5
        )
        return modelled + optimize.brentq(
            lambda more: special.ndtr((middle - margin - slope * more) / width).mean() - 0.1, -9, 9
        )

    resampled = [decoded_snr(rng.integers(DECODED, size=DECODED)) for _ in range(20)]
    return modelled, decoded_snr(np.arange(DECODED)), float(np.std(resampled))


if __name__ == "__main__":
    print("| Channel | RB | MCS | Model, dB | Decoder, dB |\n|---|---|---|---|---|")
    for point in POINTS:
        model, decoder, error = compare(*point)
        print(f"| {' | '.join(map(str, point))} | {model:.2f} | {decoder:.2f} ± {error:.2f} |", flush=True)
