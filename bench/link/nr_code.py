"""Sionna's NR LDPC encoder, QAM mapper and decoder, wired up to count code-block errors."""

import numpy as np
import torch
from scipy import optimize, special
from sionna.phy.fec.ldpc import LDPC5GDecoder, LDPC5GEncoder
from sionna.phy.mapping import Demapper, Mapper


class Code:
    """One code block of `info_bits` on `symbols` QAM symbols: 20 flooding iterations, exact LLRs."""

    def __init__(self, qm: int, info_bits: int, symbols: int) -> None:
        self.info_bits, self.symbols, self.coded_bits = info_bits, symbols, symbols * qm
        rate = info_bits / self.coded_bits
        graph_2 = info_bits <= 292 or (info_bits <= 3840 and rate <= 0.67)
        # Sionna stops at the mother code's rate; below it the standard repeats the circular buffer.
        self.mother_bits = min(self.coded_bits, (5 if graph_2 else 3) * info_bits // qm * qm)
        self.encoder = LDPC5GEncoder(info_bits, self.mother_bits, qm, bg="bg2" if graph_2 else "bg1")
        self.decoder = LDPC5GDecoder(self.encoder, num_iter=20)
        self.mapper, self.demapper = Mapper("qam", qm), Demapper("app", "qam", qm)

    @torch.no_grad()
    def errors(self, sinr: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Whether each block fails, given the linear SINR `[block, symbol or 1]` after equalisation."""
        blocks = len(sinr)
        bits = torch.tensor(rng.integers(0, 2, (blocks, self.info_bits)), dtype=torch.float32)
        sent = torch.arange(self.coded_bits) % self.mother_bits
        variance = torch.tensor(1 / sinr, dtype=torch.float32).expand(blocks, self.symbols)
        noise = torch.view_as_complex(torch.tensor(rng.normal(size=(blocks, self.symbols, 2))).float())
        received = self.mapper(self.encoder(bits)[:, sent]) + noise * (variance / 2).sqrt()
        llr = torch.zeros(blocks, self.mother_bits).index_add_(1, sent, self.demapper(received, variance))
        return np.asarray((self.decoder(llr) != bits).any(dim=1))


def fit_waterfall(snr_db: np.ndarray, failed: np.ndarray) -> tuple[float, float]:
    """Maximum-likelihood (middle_db, width_db) of BLER = Phi((middle - snr) / width)."""
    sign = np.where(failed, 1.0, -1.0)

    def cost(p: np.ndarray) -> float:
        # The weak pull on the width keeps it finite while the blocks are still perfectly separated.
        return -special.log_ndtr(sign * (p[0] - snr_db) / np.exp(p[1])).sum() + 0.1 * (p[1] + 1) ** 2

    middle, log_width = optimize.minimize(cost, [np.median(snr_db), -1.0], method="Nelder-Mead").x
    return float(middle), float(np.exp(log_width))
