"""Drops beside Sionna's, and beside 3GPP's calibration: coupling loss, spreads and singular values.

python bench/phy/drops.py sionna [USERS]
python bench/phy/drops.py 3gpp [USERS] [PICTURE]
"""

import sys
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from fastchan import phy
from fastchan.phy.channels.clusters import ANGLES, RAY_OFFSETS, RAYS_PER_CLUSTER
from fastchan.phy.synthesis.large_scale import draw_users, drop_key, links_at
from fastchan.phy.synthesis.streams import philox_key

Columns = dict[str, np.ndarray]  # each has a row for each user

SEED = 1
SPREADS = ("ASD", "ASA", "ZSD", "ZSA")
SHOWN = ("loss", "DS", *SPREADS, "SV1", "SV2")
BASE = phy.PanelArray(2, 2, "cross", "38.901", spacing=(4, 1), orientation_deg=(0, 10, 0))
USER = phy.PanelArray(1, 2, "VH", orientation_deg=(40, 0, 30))
BLOCK_HZ = (np.arange(12) - 5.5) * 15e3
SHARES = np.array([0.05, 0.5, 0.95])
compare = partial(stats.ks_2samp, method="asymp")


def db(power: np.ndarray) -> np.ndarray:
    return 10 * np.log10(power)


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def our_rays(drop: phy.Drop, count: int) -> Columns:
    """[user, ray], the direct one last. A split cluster's taps share a centre, so each may stand for all its rays."""
    taps, key = phy.clusters(drop, seed=SEED, num_realizations=count), drop_key(drop, philox_key(SEED, 0))
    users = draw_users(drop, key, 0, count)
    links = links_at(drop, key, users, users.place)
    widths_deg = drop._tables.cluster_spreads_deg[links.state]
    widths_deg[:, 2] = 3 / 8 * 10**links.lg_zsd_mean

    def rays(name: str, width: np.ndarray) -> np.ndarray:
        values = taps[name][..., None] + width[:, None, None] * RAY_OFFSETS[:RAYS_PER_CLUSTER]
        return np.column_stack([values.reshape(count, -1), taps[name][:, 0]])

    direct = np.nan_to_num(1 / (1 + 10 ** (links.k_db / -10)))
    taps["power"][:, 0] -= direct
    found = {name: rays(name, np.zeros(count)) for name in ("power", "delay_ns")}
    found["power"][:, -1] = direct * RAYS_PER_CLUSTER
    return found | {name: rays(f"{name}_deg", width) for name, width in zip(ANGLES, widths_deg.T, strict=True)}


def spreads(rays: Columns) -> Columns:
    """RMS values. As Table 7.8-2 asks (TR 25.996, Annex A), a circle is cut where that gives the least."""
    powers = rays["power"] / rays["power"].sum(axis=1, keepdims=True)
    mean_ns = np.sum(powers * rays["delay_ns"], axis=1, keepdims=True)
    found = {"DS": np.sqrt(np.sum(powers * (rays["delay_ns"] - mean_ns) ** 2, axis=1))}
    for spread, name in zip(SPREADS, ANGLES, strict=True):
        angles = (rays[name] + 180) % 360 - 180
        angles = abs(angles) if name[0] == "z" else angles
        a, p = (np.take_along_axis(values, angles.argsort(axis=1), 1) for values in (angles, powers))
        means = np.sum(p * a, axis=1, keepdims=True) + 360 * p.cumsum(axis=1)
        squares = np.sum(p * a**2, axis=1, keepdims=True) + np.cumsum(p * ((a + 360) ** 2 - a**2), axis=1)
        found[spread] = np.sqrt(np.min(squares - means**2, axis=1))
    return found


def singular_values_db(gains: np.ndarray, delays_s: np.ndarray) -> Columns:
    """The two largest eigenvalues of H Hᴴ over one resource block, from `gains` [user, its antenna, site's, tap]."""
    h = (gains @ np.exp(-2j * np.pi * delays_s[:, None, :, None] * BLOCK_HZ)).reshape(*gains.shape[:2], -1)
    values = db(np.linalg.eigvalsh(h @ h.conj().mT / len(BLOCK_HZ))[:, -2:])
    return {"SV1": values[:, 1], "SV2": values[:, 0]}


def of_gains(drop: phy.Drop, gains: np.ndarray, delays_s: np.ndarray, loss_db: np.ndarray) -> Columns:
    """From `gains` [user, rx, tx, 2 times, tap], without their `loss_db`."""
    now, later = np.moveaxis(gains if drop.direction == "downlink" else gains.swapaxes(1, 2), 3, 0)
    found = {"loss": loss_db - db(np.sum(abs(now) ** 2, axis=-1).mean(axis=(1, 2)))}
    # A tap's size differs between like antennas, and in time, only by the angles of the rays that the kernels drew.
    pairs = {"rows": (now[:, :, 0], now[:, :, 1]), "columns": (now[:, :, 0], now[:, :, 2])}
    for name, pair in (pairs | {"user": (now[:, 0], now[:, 1]), "time": (now[:, 0], later[:, 0])}).items():
        first, second = abs(np.array(pair))
        found[name] = np.sum((first - second) ** 2, axis=(1, 2)) / np.sum(first**2 + second**2, axis=(1, 2))
    return found | singular_values_db(now, delays_s)


def sionna_rays(drop: phy.Drop, model: object, rays: object) -> Columns:
    """As `our_rays`. Sionna's own measure of delay spread would share the direct path among sub-clusters."""
    scenario, k = model._scenario, model._lsp.k_factor
    direct = (scenario.los * k / (1 + k)).double().numpy()[:, 0]
    powers = rays.powers.numpy()[:, 0, 0] * (1 - direct)
    late = np.zeros((*powers.shape, RAYS_PER_CLUSTER))
    np.put_along_axis(late, powers.argsort()[:, -2:, None], np.repeat([0, 1.28, 2.56], [10, 6, 4]), axis=1)
    delays_ns = 1e9 * rays.delays.numpy()[:, 0, 0, :, None] + scenario.get_param("cDS").numpy() * late
    found = {"power": (powers.repeat(RAYS_PER_CLUSTER, 1) / RAYS_PER_CLUSTER, direct)}
    found["delay_ns"] = delays_ns.reshape(len(powers), -1), 0 * direct
    for name, theirs in zip(
        ANGLES, ANGLES if drop.direction == "downlink" else ("aoa", "aod", "zoa", "zod"), strict=True
    ):
        found[name] = getattr(rays, theirs).flatten(1).rad2deg(), getattr(scenario, f"los_{name}")[:, 0].double()
    return {name: np.column_stack(parts) for name, parts in found.items()}


def sionna_links(drop: phy.Drop, users: Columns, step_s: float) -> Iterator[Columns]:
    """For the same places and velocities. Line of sight and all else are Sionna's own draws."""
    import torch
    from sionna.phy.channel import tr38901

    def panel(array: phy.PanelArray) -> object:
        kind = "dual", array.polarization, array.pattern.replace("isotropic", "omni")
        return tr38901.PanelArray(array.rows, array.columns, *kind, drop.carrier_hz, 1, 1, None, None, *array.spacing)

    options = {"ut_array": panel(USER), "bs_array": panel(BASE), "direction": drop.direction}
    options["spec_version"] = {16: "16.1", 19: "19.2"}[drop.version]
    name, _, office = drop.scenario.partition("-")
    walls = [{"o2i_model": "low"}, {"o2i_model": "high"}]
    kinds = {"RMa": [{}], "InH": [{"indoor_scenario": office or "open"}]}.get(name, walls)
    places = np.column_stack([users["x_m"], users["y_m"], users["height_m"]])
    velocities = np.column_stack([users["vx_mps"], users["vy_mps"], np.zeros(len(places))])
    turned = np.radians([USER.orientation_deg, BASE.orientation_deg])
    for index, chosen in enumerate(np.array_split(np.arange(len(places)), 2 * max(len(places) // 500, 1))):
        model = getattr(tr38901, name)(drop.carrier_hz, **options, **kinds[index % len(kinds)])
        given = np.broadcast_arrays(places[chosen], drop.site_positions_m, *turned, velocities[chosen])
        model.set_topology(
            *torch.tensor(np.array(given)[:, :, None]).float(), torch.tensor(users["indoor"][chosen, None])
        )
        model.return_rays = True
        gains, delays_s, rays = model(2, 1 / step_s)
        loss_db = model._lsp.pathloss.numpy().ravel() - db(model._lsp.sf.numpy().ravel())
        gains = gains[:, 0, :, 0].numpy().mT * 10 ** (loss_db[:, None, None, None, None] / 20)
        found = of_gains(drop, gains, delays_s[:, 0, 0].numpy(), loss_db) | spreads(sionna_rays(drop, model, rays))
        yield found | {"los": model._scenario.los.numpy().ravel()}


def both(drop: phy.Drop, count: int) -> list[Columns]:
    """fastchan's measures and Sionna's, each with the links' states."""
    users, step_s = phy.users(drop, seed=SEED, num_realizations=count), 0.5 / drop.doppler_hz
    gains, delays_s = phy.tap_gains(drop, [0, step_s], seed=SEED, num_realizations=count, return_delays=True)
    ours = of_gains(drop, gains, delays_s, users["loss_db"]) | spreads(our_rays(drop, count)) | {"los": users["los"]}
    parts, blocked = list(sionna_links(drop, users, step_s)), np.where(users["entry_loss_db"] * users["indoor"], 2, 1)
    theirs = {key: np.concatenate([part[key] for part in parts]) for key in ours}
    return [side | {"state": np.take(["LOS", "NLOS", "O2I"], blocked * ~side["los"])} for side in (ours, theirs)]


def beside_sionna(count: int = 6000) -> None:
    from sionna.phy import config

    config.seed, chances, num_gaps = SEED, [], 0
    cases = [(f"{name}-{end}", 19) for name in ("UMa", "UMi", "RMa", "InH") for end in ("3.5GHz", "28GHz-DL")]
    print(f"{count:,} users. Medians are fastchan's / Sionna's, in dB, ns and degrees.\n")
    row("Drop", "Version", *SHOWN, "Largest gap", "Least chance in one state")
    print("|---" * (len(SHOWN) + 4) + "|")
    for name, version in [*cases, ("InH-mixed-28GHz", 19), ("UMa-28GHz", 16), ("UMi-3.5GHz-DL", 16)]:
        indoor = None if name.startswith("InH") else 1 / 3  # so that each state is well sampled
        drop = replace(phy.Drop.parse(name), bs_array=BASE, ue_array=USER, indoor=indoor, version=version)
        sides = both(drop, count)
        gaps = {key: compare(*(side[key] for side in sides)).statistic for key in sides[0].keys() - {"state"}}
        by_state = {
            f"{key}, {state}": compare(*(side[key][side["state"] == state] for side in sides)).pvalue
            for key in gaps.keys() - {"los"}
            for state in np.unique(sides[0]["state"])
        }
        chances, num_gaps = [*chances, *by_state.values()], num_gaps + len(gaps)
        medians = (" / ".join(f"{np.median(side[key]):.4g}" for side in sides) for key in SHOWN)
        widest, rarest = max(gaps, key=gaps.get), min(by_state, key=by_state.get)
        row(name, version, *medians, f"{gaps[widest]:.3f} ({widest})", f"{by_state[rarest]:.2g} ({rarest})")
    usual, rare = stats.kstwobign.ppf(np.array([0.5, 0.99]) ** (1 / num_gaps)) * (2 / count) ** 0.5
    print(f"\nBy sampling alone, the largest of {num_gaps} gaps is about {usual:.3f}, and seldom (1%) over {rare:.3f}.")
    print(f"Of {len(chances)} comparisons in one state, {np.less(chances, 0.05).mean():.1%} have a chance below 5%.")
    assert min(chances) > 0.01 / len(chances)


def column(rows: int, zenith_deg: np.ndarray | float) -> np.ndarray:
    """How its elements, from the top down, see a direction."""
    return np.exp(-1j * np.pi * np.multiply.outer(np.cos(np.radians(zenith_deg)), np.arange(rows)))


def calibration(drop: phy.Drop, count: int, with_singular_values: bool) -> Columns:
    """Tables 7.8-1 and 7.8-2: each user's link to the cell that it hears best."""
    tilt_deg, options = 110 if drop.scenario == "InH" else 102, {"seed": SEED, "num_realizations": count}
    best: dict[str, Columns] = {}

    def offer(loss: str, loss_db: np.ndarray, found: Columns) -> None:
        found = found | {loss: loss_db}
        kept = best.setdefault(loss, {key: values.copy() for key, values in found.items()})
        is_better = loss_db < kept[loss]
        for key, values in found.items():
            kept[key][is_better] = values[is_better]

    def port(link: phy.Drop, array: phy.PanelArray, weights: np.ndarray) -> tuple[np.ndarray, ...]:
        """The first port's gain in dB, as the mean over a user's antennas and half a metre; and the taps at time 0."""
        gains, delays_s = phy.tap_gains(replace(link, bs_array=array), [0, 0.25, 0.5], return_delays=True, **options)
        heard = weights.astype(np.complex64) @ gains[:, :, : len(weights)].reshape(count, 2, len(weights), -1)
        return db(np.sum(abs(heard) ** 2, axis=(1, 2)) / 6), gains[:, :, :, 0], delays_s

    for site in range(drop.sites):
        users, rays = phy.users(drop.to_cell(3 * site), **options), our_rays(drop.to_cell(3 * site), count)
        column_db = db(abs(column(10, users["zod_deg"]) @ column(10, tilt_deg).conj()) ** 2 / 10)
        for sector, bearing_deg in enumerate((30, 150, 270)):
            link, across_deg = drop.to_cell(3 * site + sector), (users["aod_deg"] - bearing_deg + 180) % 360 - 180
            element_db = 8 - np.minimum(12 * (across_deg**2 + (users["zod_deg"] - 90) ** 2) / 65**2, 30)
            offer("large_scale", users["loss_db"] - element_db - column_db, {})
            # The port has one slant of a cross-polarised panel.
            gain_db, *_ = port(
                link, phy.PanelArray(4, 4, "cross", "38.901"), np.tile(column(4, tilt_deg).conj(), 4) / 4
            )
            offer("loss", users["loss_db"] - gain_db, rays)
            if with_singular_values:
                gain_db, *taps = port(link, phy.PanelArray(2, 2, "V", "38.901"), np.ones(1))
                offer("second_loss", users["loss_db"] - gain_db, singular_values_db(*taps))
    return best["large_scale"] | best.get("second_loss", {}) | spreads(best["loss"]) | {"loss": best["loss"]["loss"]}


def beside_3gpp(count: int = 3000, picture: str | None = None) -> None:
    reported, shown = tomllib.loads(Path(__file__).with_name("drops_3gpp.toml").read_text()), ("large_scale", *SHOWN)
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    titles = {"large_scale": "coupling loss, dB", "DS": "delay spread, ns", "ASD": "ASD, °", "ZSA": "ZSA, °"}
    panels = dict(zip(titles, figure.subplots(1, len(titles), sharey=True), strict=True))
    print(f"{count:,} users. Medians are fastchan's / 3GPP's, with * outside the companies' range. In brackets is the")
    print(f"largest gap between the CDFs at 5, 50 and 95%; its standard error is up to {0.5 / count**0.5:.3f}.\n")
    row("Drop", "Version", *shown)
    print("|---" * (len(shown) + 2) + "|")
    for version, name, theirs in ((v, *case) for v, cases in reported.items() for case in cases.items()):
        options = {
            "sites": 12 if "InH" in name else 19,
            "version": int(version),
            "ue_array": phy.PanelArray(1, 1, "VH"),
        }
        ours = calibration(replace(phy.Drop.parse(f"{name}-DL"), **options), count, "SV1" in theirs)
        cells = dict.fromkeys(shown, "")
        for key, values in theirs.items():
            median, gap = np.median(ours[key]), abs(np.mean(ours[key][:, None] < values[:3], axis=0) - SHARES).max()
            is_outside = len(values) > 3 and not values[3] <= median <= values[4]
            cells[key] = f"{median:.4g}{'*' * int(is_outside)} / {values[1]:.4g} ({gap:.2f})"
            if version == "19" and key in panels:
                line = panels[key].ecdf(ours[key], label=f"{name}, fastchan")
                panels[key].plot(values[:3], SHARES, "o", color=line.get_color(), fillstyle="none", label="3GPP")
        row(name, version, *cells.values())
    for key, axes in panels.items():
        axes.set(xlabel=titles[key], xscale="linear" if key == "large_scale" else "log")
        axes.tick_params(which="minor", labelbottom=False)
    panels["large_scale"].set_ylabel("share of users")
    figure.legend(*panels["DS"].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    if picture:
        figure.savefig(picture, dpi=90)


if __name__ == "__main__":
    which, *given = sys.argv[1:] or ["sionna"]
    {"sionna": beside_sionna, "3gpp": beside_3gpp}[which](*map(int, given[:1]), *given[1:])
