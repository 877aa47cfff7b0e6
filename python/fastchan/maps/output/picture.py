"""A coverage map as a picture."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from fastchan._files import PathLike, replacing
from fastchan.maps.output.coverage import Coverage

LEVEL_COLORS = colormaps["viridis"]
_UNKNOWN = "0.85"
_MOST_DOTS = 30_000
_MOST_PIXELS = 2000


def color_range(values: np.typing.NDArray[np.float32]) -> tuple[float, float]:
    low, high = np.nanpercentile(values, [0.5, 99.5]).tolist()
    return (low, high) if high - low > 0.1 else (low - 0.05, high + 0.05)


def draw(coverage: Coverage, title: str = "") -> Figure:
    """The level, its standard deviation with the samples, and the best server if there is a choice."""
    grid, step = coverage.grid, max(coverage.grid.shape) // _MOST_PIXELS + 1
    panels = [
        ("Level", coverage.value_db, LEVEL_COLORS, coverage.unit),
        ("Uncertainty, and the samples", coverage.std_db, colormaps["YlOrRd"], "standard deviation, dB"),
    ]
    if len(coverage.cell_ids) > 1:
        servers = np.where(coverage.best < 0, np.nan, coverage.best % 20).astype(np.float32)
        panels.append((f"Best of {len(coverage.cell_ids)} servers", servers, colormaps["tab20"], ""))
    aspect = float(np.clip(grid.shape[0] / grid.shape[1], 0.15, 1.6))
    stacked = aspect < 0.45
    size = (9, len(panels) * (7 * aspect + 0.9) + 0.4) if stacked else (6.2 * len(panels), 4.7 * aspect + 1.3)
    figure = Figure(figsize=size, layout="compressed")
    all_axes = figure.subplots(*((len(panels), 1) if stacked else (1, len(panels))), sharex=True, sharey=True)

    # Map coordinates run to millions of metres, so the axes count from a round corner.
    west, east, south, north = grid.extent
    x0, y0 = (1000 * (edge // 1000) if abs(edge) > 1e4 else 0 for edge in (west, south))
    for axes, (name, values, colors, unit) in zip(all_axes, panels, strict=True):
        image = axes.imshow(
            values[::step, ::step],
            colors.with_extremes(bad=_UNKNOWN),
            origin="lower",
            extent=(west - x0, east - x0, south - y0, north - y0),
            interpolation="antialiased" if unit else "nearest",
        )
        image.set_clim(color_range(values) if unit else (-0.5, 19.5))
        axes.set(title=name, xlabel="east, m" + f" from {x0:,.0f}" * bool(x0))
        axes.set_ylabel("north, m" + f" from {y0:,.0f}" * bool(y0))
        axes.label_outer()
        if unit:
            figure.colorbar(image, label=unit, aspect=8 + 16 * aspect, pad=0.02)
    dots = grid.centers(coverage.sampled)
    dots = np.random.default_rng(0).permutation(dots)[:_MOST_DOTS] - (x0, y0)
    all_axes[1].scatter(*dots.T, float(np.clip(2500 / len(dots), 0.12, 9)), "black", linewidths=0)
    notes = [title, coverage.crs, f"{grid.resolution:g} m cells", "grey: the samples say nothing"]
    figure.suptitle(" · ".join(filter(None, notes)), parse_math=False, fontsize=11)
    return figure


def write_png(coverage: Coverage, path: PathLike, title: str = "") -> None:
    with replacing(path) as temporary:
        draw(coverage, title).savefig(temporary, format="png", dpi=130, bbox_inches="tight")
