"""Made-up LoRa networks whose truth is known, and the logs that trackers leave in them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import ndimage, special

PIXEL_M = 25.0


@dataclass
class Network:
    """Gateways on a square, with shadowing of which they share a part. Coverage ends well inside the square."""

    seed: int
    gateways: int = 3
    side_m: float = 4000.0
    sensitivity_db: float = -135.0
    level_db: float = -136.0  # a kilometre from a gateway
    fading_db: float = 4.0
    loss: float = 0.05  # at each gateway

    def __post_init__(self):
        rng, size = np.random.default_rng([self.seed, 0]), int(self.side_m / PIXEL_M) + 1
        self.sites = {f"gw{i}": rng.uniform(0.1, 0.9, 2) * self.side_m for i in range(self.gateways)}
        white = rng.normal(size=(2, self.gateways + 1, size, size))
        fields = ndimage.gaussian_filter(white[0], (0, 2, 2)) + 5 * ndimage.gaussian_filter(white[1], (0, 8, 8))
        self.shadows = (7 * fields[1:] + 4 * fields[0]) / fields.std()

    def levels(self, xy):
        """[gateway, n]: the mean of all packets, heard or not."""
        km = np.array([np.hypot(np.hypot(*(xy - site).T), 30) / 1000 for site in self.sites.values()])
        shadows = [ndimage.map_coordinates(own, xy.T / PIXEL_M, order=1, mode="nearest") for own in self.shadows]
        return self.level_db - 32 * np.log10(km) + shadows

    def chances(self, xy):
        """[gateway, n]: that it hears a packet."""
        return (1 - self.loss) * special.ndtr((self.levels(xy) - self.sensitivity_db) / np.hypot(self.fading_db, 1))

    def delivery(self, xy):
        return 1 - np.prod(1 - self.chances(xy), axis=0)

    def route(self, lines=10, step_m=40.0):
        """To and fro across the square."""
        along, places = np.arange(0, self.side_m, step_m), []
        for number, y in enumerate((np.arange(lines) + 0.5) * self.side_m / lines):
            places.append(np.column_stack([along[:: (-1) ** number], np.full(len(along), y)]))
            turn = np.arange(step_m, self.side_m / lines * (number < lines - 1), step_m)
            places.append(np.column_stack([np.full(len(turn), places[-1][-1, 0]), y + turn]))
        return np.vstack(places)

    def log(self, xy, outing=0):
        """A row for each packet, sent 5 s apart from `xy`, and each gateway that heard it."""
        rng, mean = np.random.default_rng([self.seed, 1, outing]), self.levels(xy)
        levels = mean + rng.normal(0, self.fading_db, mean.shape)
        is_heard = (levels > rng.normal(self.sensitivity_db, 1, mean.shape)) & (rng.random(mean.shape) > self.loss)
        packet, gateway = np.nonzero(is_heard.T)
        times = pd.Timestamp("2026-03-02 10:00") + pd.to_timedelta(86400 * outing + 5 * packet, "s")
        rows = {"time": times, "fcnt": packet, "x_m": xy[packet, 0], "y_m": xy[packet, 1], "technology": "LoRa"}
        return pd.DataFrame(
            rows | {"gateway_id": np.array(list(self.sites))[gateway], "rssi": levels[gateway, packet].round(1)}
        )

    def site_table(self):
        return pd.DataFrame([(name, *place) for name, place in self.sites.items()], columns=["id", "x_m", "y_m"])
