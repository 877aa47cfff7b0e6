"""How much higher each phone reads than another, from the places where both heard the same transmitter."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from fastchan._arrays import Vector
from fastchan.maps.logs.groups import count_labels, group_numbers
from fastchan.maps.spatial.squares import square_keys
from fastchan.maps.survey.devices import device_name
from fastchan.maps.survey.scans import Role

_SQUARE_M, _BLOCK_SQUARES = 15.0, 6  # levels compare within a square; a pass's own error lasts about a block
_PHONE_DB, CELL_DB = 5.0, 2.0  # the prior spread of a phone, and of a phone on one cell
_BLOCK_DB = 3.0  # the error of one pass on a block
_FOLDS = 5


@dataclass(frozen=True)
class Phones:
    """The map stands for the `reference`. `offsets_db` is by phone, and then by transmitter, with "" for any other."""

    reference: str = ""
    offsets_db: dict[str, dict[str, float]] = field(default_factory=dict)
    compared: Sequence[str] = ()  # the phones that shared ground with another, so that their offsets are known

    @classmethod
    def fit(cls, records: pd.DataFrame, preferred: str = "") -> "Phones":
        """The reference is `preferred`, or else the phone with most rows.

        Offsets count as far as they hold on blocks that were left out.
        """
        if len(phones := count_labels(records, ["device"])) == 1 and (records["role"] != Role.NO_SERVICE).any():
            return cls(*next(iter(phones)))
        rows = records.loc[records["role"] <= Role.NEIGHBOR, ["x", "y", "value_db", "cell_id", "device"]]
        sizes = rows["device"].value_counts().sort_index().sort_values(ascending=False, kind="stable")
        if preferred:
            sizes = sizes.sort_index(key=lambda names: names != preferred, kind="stable")
        if len(sizes) < 2:
            return cls(next(iter(sizes.index), ""))
        xy = rows[["x", "y"]].to_numpy()
        side_m = min(_SQUARE_M, np.ptp(xy, axis=0).max() / 20 + 1e-9)
        rows = rows.assign(square=square_keys(xy, side_m), block=square_keys(xy, _BLOCK_SQUARES * side_m))
        means = rows.groupby(["block", "square", "cell_id", "device"], as_index=False)["value_db"].mean()
        means = means[means.duplicated(["square", "cell_id"], keep=False)]
        offsets: dict[str, dict[str, float]] = {phone: {"": 0.0} for phone in sizes.index}
        if len(means):
            found = _offsets(means)
            reference = found.get(sizes.index[0], {})
            for phone, own in found.items():
                cells = own.keys() | reference.keys()
                offsets[phone] = {
                    cell: round(own.get(cell, own[""]) - reference.get(cell, reference.get("", 0.0)), 2)
                    for cell in sorted(cells)
                }
        return cls(sizes.index[0], offsets, sorted(means["device"].unique()))

    @property
    def known_offsets_db(self) -> dict[str, float]:
        """Of the reference, and of the phones that can be compared with it."""
        names = self.compared if self.reference in self.compared else ()
        return {self.reference: 0.0} | {name: self.offsets_db[name][""] for name in names if name}

    def of(self, phone: str, cell_ids: Any) -> Vector:
        own = self.offsets_db.get(phone, {"": 0.0})
        return np.array([own.get(name, own[""]) for name in cell_ids], float)

    def levelled(self, records: pd.DataFrame) -> pd.DataFrame:
        """As the reference would have measured them."""
        if not self.offsets_db:
            return records
        values, cell_ids = records["value_db"].to_numpy().copy(), records["cell_id"].to_numpy(object)
        for phone, rows in records.groupby("device").indices.items():
            values[rows] -= self.of(phone, cell_ids[rows])
        return records.assign(value_db=values)

    def named(self, text: str) -> str:
        known = list(self.offsets_db) or [self.reference]
        if not (
            found := [name for name in known if name and name.casefold() == device_name(str(text).strip()).casefold()]
        ):
            raise ValueError(
                f"phone {text!r} is not in this map; there are: {', '.join(filter(None, known)) or 'none'}"
            )
        return found[0]


def _offsets(means: pd.DataFrame) -> dict[str, dict[str, float]]:
    """By ridge regression on the phone and its transmitter, of each mean's distance from the others in its square."""
    from scipy import sparse
    from scipy.sparse.linalg import aslinearoperator, lsqr

    def indicators(columns: list[str]) -> Any:
        return sparse.csr_array((np.ones(len(means)), (np.arange(len(means)), group_numbers(means, columns))))

    places, phones, pairs = indicators(["square", "cell_id"]), indicators(["device"]), indicators(["device", "cell_id"])
    averaging = sparse.diags_array(1 / places.sum(axis=0)) @ places.T
    weights = sparse.diags_array(
        means.groupby(["block", "cell_id", "device"])["square"].transform("size").to_numpy() ** -0.5
    )
    terms, values = sparse.hstack([_PHONE_DB * phones, CELL_DB * pairs], "csr"), means["value_db"].to_numpy()
    # Not multiplied out, which would pair every two phones of a square.
    weighing, spreading, averaged, plain = map(
        aslinearoperator, (weights / _BLOCK_DB, places, averaging @ terms, terms)
    )
    terms, values = weighing @ (plain - spreading @ averaged), weighing @ (values - places @ (averaging @ values))

    folds, predicted = pd.factorize(means["block"])[0] % _FOLDS, np.zeros(len(means))
    for held in (folds == fold for fold in range(_FOLDS)):
        if 0 < held.sum() < len(held):
            given = aslinearoperator(sparse.diags_array(1.0 * ~held))
            predicted[held] = (terms @ lsqr(given @ terms, given @ values, damp=1)[0])[held]
    fitted = lsqr(terms, values, damp=1)[0] * np.clip(predicted @ values / (predicted @ predicted + 1e-12), 0, 1)
    by_phone = dict(zip(means["device"].unique(), (_PHONE_DB * fitted[: phones.shape[1]]).tolist(), strict=True))
    found = {phone: {"": offset} for phone, offset in by_phone.items()}
    labels = means[["device", "cell_id"]].drop_duplicates().itertuples(index=False)
    for (phone, cell), offset in zip(labels, fitted[phones.shape[1] :].tolist(), strict=True):
        found[phone][cell] = by_phone[phone] + CELL_DB * offset
    return found
