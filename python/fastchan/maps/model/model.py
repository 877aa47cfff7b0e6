"""What is fitted to a network, as plain numbers. With its records, these decide every cell of its maps."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from fastchan._arrays import Vector
from fastchan.maps.kriging.pass_mmse import PassShadowing
from fastchan.maps.model.phones import Phones
from fastchan.maps.model.selection import Calibration


@dataclass(frozen=True)
class RegionModel:
    shadowing: PassShadowing
    side_m: float  # of a sample's square
    step_m: float  # between the samples of a pass
    reach_m: float
    mean_db: float = 0.0
    scatter_db: float = 0.0  # of rows about their sample, with the error of the fit itself
    unseen_db: float = 0.0  # between passes, as far as no repeated ground has shown it
    calibration: Calibration = field(default_factory=Calibration)
    change_m: float = 1.0  # over which a change fades
    repeated_share: float = 0.0  # of the rows, with another pass beside them
    layers_share: float = 0.0  # of the served level, from the estimators of its servers
    sites_share: float = 0.0
    fitted_rows: int = 0
    anchor: tuple[float, float] = (0.0, 0.0)  # the position of one of its records

    @property
    def is_repeated(self) -> bool:
        """Whether enough ground was driven twice for whole passes to be held out."""
        return self.repeated_share >= 0.2

    def std_db(self, variance: Vector, gaps: Vector) -> Vector:
        """Of a single row on a new pass, from the variance of a sample."""
        return np.sqrt((variance + self.scatter_db**2) * self.calibration(gaps) ** 2 + self.unseen_db**2)

    @property
    def description(self) -> dict[str, Any]:
        return {"choice": {"passes": 1.0}, "trend": None} | asdict(self)

    @classmethod
    def described(cls, own: dict[str, Any]) -> "RegionModel":
        typed: dict[str, Any] = {"shadowing": PassShadowing(**own["shadowing"]), "anchor": tuple(own["anchor"])}
        typed["calibration"] = Calibration(*own["calibration"])
        return cls(**own | typed)


@dataclass(frozen=True)
class NetworkModel:
    phones: Phones
    regions: tuple[RegionModel, ...]  # the widest first
    details: dict[str, Any]  # of the widest region's estimator or sites, for the report alone

    @property
    def description(self) -> dict[str, Any]:
        """That of the widest region, with the others listed."""
        regions = {"regions": [asdict(own) for own in self.regions], "details": self.details}
        return self.regions[0].description | self.details | {"phones": asdict(self.phones)} | regions

    @classmethod
    def described(cls, own: dict[str, Any]) -> "NetworkModel":
        return cls(Phones(**own["phones"]), tuple(map(RegionModel.described, own["regions"])), own["details"])
