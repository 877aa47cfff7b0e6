"""What every kind of file is read into: the cells of the columns that matter."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from fastchan._arrays import Rows

from .columns import Column


@dataclass
class Table:
    roles: dict[str, list[Column]]
    cells: pd.DataFrame  # labelled by column index; always has column 0, where footers announce themselves
    overlong: int = 0  # rows left out because they have more fields than the header
    header: list[str] = field(default_factory=list)  # of all the file's columns
    known: pd.DataFrame | None = None  # what the headings say of each row: technology, and maybe serving or scan
    epoch_days: int = 0  # from the usual start of a spreadsheet's serial dates to this one's

    @property
    def drives(self) -> Rows:
        """The number of each row's file, where several were joined."""
        columns = self.roles.get("drive")
        return self.cells[columns[0].index].to_numpy() if columns else np.zeros(len(self.cells), np.intp)
