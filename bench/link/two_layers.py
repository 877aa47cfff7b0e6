"""The link model beside Sionna's PUSCH with two layers from the codebook: the BLER on the same channels.

python bench/link/two_layers.py

Sionna's receiver is an LMMSE one that is told the channel, so the model's is told it too.
"""

import numpy as np
import torch
from sionna.phy import channel as sionna_channel
from sionna.phy import config, nr

from fastchan import phy
from fastchan.link.receiver import precoders, quality_db, receiver_of
from fastchan.link.schemes import schemes_of

NUM_RB, BATCH, BLOCKS = 4, 50, 600
POINTS = [("TDLC300-0", 4, 0, 14, 6), ("TDLA30-0", 2, 1, 10, 9), ("TDLB100-0-medium", 4, 2, 19, 22)]


def blers(name: str, num_rx: int, tpmi: int, mcs: int, snr_db: float) -> tuple[float, float]:
    settings = nr.PUSCHConfig(num_antenna_ports=2, num_layers=2, precoding="codebook", tpmi=tpmi)
    settings.carrier.n_size_grid, settings.tb.mcs_index, settings.dmrs.additional_position = NUM_RB, mcs, 1
    choices, schemes = precoders(2, 2), schemes_of("qam64", 14, NUM_RB, 2)
    np.testing.assert_allclose(choices[6 + tpmi].matrix, settings.precoding_matrix, atol=1e-6)
    assert schemes.bits[mcs] == settings.tb_size
    transmitter, noise, tones = nr.PUSCHTransmitter(settings), 10 ** (-snr_db / 10), 15e3 * np.arange(12 * NUM_RB)
    receiver, apply = nr.PUSCHReceiver(transmitter, channel_estimator="perfect"), sionna_channel.ApplyOFDMChannel()
    h, failed = phy.frequency_response(name, [0], tones, seed=1, num_rx=num_rx, num_tx=2, num_realizations=BLOCKS), 0
    for part in np.split(h, BLOCKS // BATCH):
        (x, bits), own = transmitter(BATCH), torch.tensor(part)[:, None, :, None].expand(-1, -1, -1, -1, -1, 14, -1)
        failed += int((receiver(apply(x, own, noise), noise, own) != bits).any(dim=-1).sum())
    judged, spans = h[:, :, :, 0, 3::6].transpose(1, 2, 0, 3), np.tile([0, 2 * NUM_RB], (BLOCKS, 1, 1))
    model = receiver_of(num_rx, 2 * NUM_RB, choices, pilots=np.inf)
    effective_db = quality_db(model, judged, np.arange(BLOCKS), np.full(BLOCKS, 1 / noise), spans)[:, 6 + tpmi]
    return float(schemes.bler(effective_db)[:, mcs].mean()), failed / BLOCKS


if __name__ == "__main__":
    config.seed = 1
    print("| Channel | Antennas | TPMI | MCS | SNR, dB | Model | Sionna |\n" + "|---" * 7 + "|")
    for point in POINTS:
        print(f"| {' | '.join(map(str, point))} | {' | '.join(f'{bler:.1%}' for bler in blers(*point))} |", flush=True)
