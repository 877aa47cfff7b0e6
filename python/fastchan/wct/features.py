"""The fixed first stage of the networks: from a slot to a real vector."""

import numpy as np

from fastchan._torch import torch
from fastchan.phy.estimation.delays import delay_basis
from fastchan.wct.catalog import Recognizer


def _profile_bases(layout: Recognizer, centered: bool) -> list[np.typing.NDArray[np.complex128]]:
    """The modes of each delay profile among the types, narrowest profile first."""
    tones = layout.srs.num_subcarriers
    frequencies = layout.srs.comb * layout.srs.spacing_hz * (np.arange(tones) - (tones - 1) / 2)
    bases = []
    for taps in sorted({channel.taps: None for channel in layout.types}, key=lambda taps: taps.rms_delay_spread_ns):
        powers = taps.total_powers
        delays = np.array(taps.delays_ns) - centered * (powers @ taps.delays_ns)
        bases.append(delay_basis(frequencies, delays, powers, centered * taps.rms_delay_spread_ns / 2, 2e-4)[:, :24])
    return bases


class Samples(torch.nn.Module):
    """The paper's input, all real parts and then all imaginary parts, after a fixed invertible linear map.

    The map could be folded into the first layer, so it changes what is learned quickly, not what can be:
    it lifts the weak delay modes that tell the profiles apart, and lowers the dimensions that hold only noise.
    """

    tone_map: torch.Tensor
    symbol_map: torch.Tensor

    def __init__(self, layout: Recognizer) -> None:
        super().__init__()
        symbols = layout.srs.num_symbols
        modes = np.hstack(_profile_bases(layout, centered=False))
        self.register_buffer(
            "tone_map",
            torch.view_as_real(torch.tensor(np.linalg.qr(modes, "complete").Q.conj(), dtype=torch.complex64)),
        )
        cosines = np.cos(np.pi * np.outer(np.arange(symbols), np.arange(symbols) + 0.5) / symbols)
        self.register_buffer(
            "symbol_map", torch.tensor(cosines / np.linalg.norm(cosines, axis=1, keepdims=True)).float()
        )
        self.size = 2 * int(np.prod(layout.slot_shape))

    def forward(self, y: torch.Tensor) -> torch.Tensor:
        turned = self.symbol_map.to(y.dtype) @ (y @ torch.view_as_complex(self.tone_map))
        return torch.cat([turned.real.flatten(1), turned.imag.flatten(1)], dim=1)


class Invariants(torch.nn.Module):
    """Features that a gain, a phase on each antenna and a timing error leave unchanged.

    The slot's mean delay is removed, each antenna is turned to agree with the first, and the sums and
    differences of antennas are measured in each profile's modes, against the noise.
    """

    modes: torch.Tensor
    span: torch.Tensor

    def __init__(self, layout: Recognizer) -> None:
        super().__init__()
        links, tones = layout.num_rx * layout.srs.num_ports, layout.srs.num_subcarriers
        bases = _profile_bases(layout, centered=True)
        span = np.linalg.qr(np.hstack(bases[::-1])).Q[:, : min(bases[-1].shape[1] + 4, tones - 1)]
        for name, matrix in ("modes", np.hstack(bases)), ("span", span):
            self.register_buffer(name, torch.view_as_real(torch.tensor(matrix.conj(), dtype=torch.complex64)))
        self.symbols = layout.srs.repetition if layout.srs.hops else layout.srs.num_symbols
        self.size = 2 + links + 3 * links * self.modes.shape[1]

    def forward(self, y: torch.Tensor) -> torch.Tensor:
        modes, span = torch.view_as_complex(self.modes), torch.view_as_complex(self.span)
        y = y[:, :, :, : self.symbols].flatten(1, 2)
        h, tones = y.mean(dim=2), y.shape[-1]
        change = torch.view_as_real(y[:, :, 0] - y[:, :, -1]).square().mean(dim=(1, 2, 3))
        offsets = torch.arange(tones, device=y.device) - (tones - 1) / 2
        # The mean delay, from ever longer lags: the short one is unambiguous and the long ones are precise.
        for lag in sorted({1, max(1, tones // 16), max(1, tones // 5)}):
            angle = (h[..., lag:] * h[..., :-lag].conj()).sum(dim=(1, 2)).angle()[:, None, None] * (-offsets / lag)
            h = h * torch.complex(angle.cos(), angle.sin())

        inside = h @ span
        powers = torch.view_as_real(inside).square().sum(dim=(2, 3))
        total = torch.view_as_real(h).square().sum(dim=(1, 2, 3))
        noise = ((total - powers.sum(dim=1)).clamp(min=0) + 1e-4 * total + 1e-30) / (
            h.shape[1] * (tones - span.shape[1])
        )
        turn = (inside[:, :1] * inside.conj()).sum(dim=2, keepdim=True).sgn()
        mixed = torch.fft.fft((h @ modes) * turn, dim=1, norm="ortho") * noise.rsqrt()[:, None, None]
        mixed = (mixed * mixed[:, :1, :1].sgn().conj()).flatten(1)
        ratios = torch.cat([powers, change[:, None], total[:, None]], dim=1) / noise[:, None]
        parts = torch.view_as_real(mixed)
        return torch.cat([ratios.log1p(), parts.square().sum(dim=2).log1p(), parts.flatten(1).asinh()], dim=1)
