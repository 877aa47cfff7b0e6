"""A query of one map, given the present pass so far."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fastchan.maps.database.answer import Answer, answer_of, check_metres, positions_of
from fastchan.maps.database.forecast import HISTORY_ROWS, Forecast, History
from fastchan.maps.database.network_map import NetworkMap
from fastchan.maps.database.replay import Replay, Track
from fastchan.maps.logs.log import Log
from fastchan.maps.logs.recent import Latest, Wanted, latest_rows
from fastchan.maps.logs.transmitters import short_ids
from fastchan.maps.survey.devices import device_name

_NEW_SERVER = -2  # that no sample has


class PresentPass:
    """`is_own` tells the map's rows by their technology, operator and floor."""

    def __init__(self, fitted: NetworkMap, replay: Replay, wanted: Wanted, is_own: Callable[..., bool]) -> None:
        self._served, self._phones, self._wanted = fitted.served, fitted.model.phones, wanted
        self._forecast, self._is_own = Forecast(replay), lru_cache(256)(is_own)
        names = enumerate(fitted.served.servers)
        self._numbers = {short: number for number, name in names for short in short_ids(name.casefold())}

    def _server_of(self, rows: Latest) -> tuple[int, str]:
        """The newest row's number and id; -1 and "" if it has none."""
        name = ""
        for name in rows.spellings:
            if (number := self._numbers.get(name.casefold())) is not None:
                return number, self._served.servers[number]
        return _NEW_SERVER if name else -1, name

    def query(
        self,
        recent: Log | pd.DataFrame,
        xy: ArrayLike | None,
        lat: ArrayLike | None,
        lon: ArrayLike | None,
        phone: str | None,
    ) -> tuple[Answer, str | None]:
        """As the map's own phone would read it; and whose reading is wanted, which is `phone` or that of the rows."""
        served, recipe = self._served, self._served.tiles.recipe
        value, std, best = served.look_up(points := positions_of(xy, lat, lon, recipe.crs))
        check_metres(xy, value, served.tiles)
        ids = served.index.ids.take(best)
        if (rows := latest_rows(recent, HISTORY_ROWS, self._wanted, self._is_own)) is None:
            return answer_of(recipe.scale, value, std, ids), phone
        level, _, usual = served.look_up(rows.xy)
        check_metres(rows.xy, level, served.tiles)
        values, (server, name) = recipe.scale.forward(rows.values), self._server_of(rows)
        reader = own if (own := device_name(rows.phone)) and own in self._phones.offsets_db else phone
        if reader is not None:
            values = values - self._phones.of(reader, [name])
        errors = np.where(level > -np.inf, values - level, np.nan)
        past = History(
            rows.xy[None], errors[None], rows.stayed[None], values[-1:], np.array([server if name else usual[-1]])
        )
        known = np.flatnonzero(value > -np.inf)
        track = Track(np.asarray(points, float).reshape(-1, 2)[known], value[known], std[known], best[known])
        value[known], std[known], stays = self._forecast(past, track)
        if name:
            ids[known[stays]] = name
        return answer_of(recipe.scale, value, std, ids), phone or reader
