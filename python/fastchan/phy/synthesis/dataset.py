"""Labelled data sets of descrambled SRS, and their HDF5 files."""

from __future__ import annotations

import json
import math
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastchan._backend import Array, on_host
from fastchan._checks import number, whole_number
from fastchan._files import PathLike, check_writable, parsing, replacing
from fastchan._hdf5 import check_file_heaps
from fastchan._progress import Bar, tracked
from fastchan.phy.channels.drop import Drop
from fastchan.phy.channels.kinds import Model, as_model, model_from_dict, what_is_drawn
from fastchan.phy.channels.profiles import Taps
from fastchan.phy.srs.layout import MAX_SLOT, SRS
from fastchan.phy.synthesis.impairments import Impairments
from fastchan.phy.synthesis.labels import Labels, users
from fastchan.phy.synthesis.sounding import sound
from fastchan.phy.synthesis.streams import fingerprint

FORMAT, FORMAT_VERSION = "fastchan-srs", 3
_BATCH_BYTES = 2**24


@lru_cache(maxsize=256)
def _stream_name(channel: Model) -> str:
    """Its name, and more where other channels have the same."""
    if isinstance(channel, Drop):
        return fingerprint(what_is_drawn(channel))
    if isinstance(channel.profile, Taps) or "custom" in channel.name:
        return f"{channel.name}/{fingerprint(channel.to_dict())}"
    return channel.name


@dataclass(frozen=True)
class Dataset:
    """A labelled set of SRS slots, every channel at every SNR, which are synthesised when asked for.

    Rows run through the slots, then the SNRs, then the channels.

    Attributes:
        channels: The channels, drops or their names; a row's label is its place here.
        srs: The layout.
        num_slots: Slots for each channel and SNR.
        snr_db: The SNRs, per resource element and antenna.
        seed: The same seed gives the same draws.
        num_rx: Receive antennas.
        impairments: Those of the receiver; None for an ideal one.
        continuous: Whether the slots of each channel and SNR are one trajectory.
        split: A name such as "train" or "test". Different names share no draws, and nor do different channels or SNRs.

    Examples:
        >>> phy.Dataset(["AWGN", "EVA5"], num_slots=3, snr_db=[0, 10], seed=7).slots().shape
        (12, 2, 1, 2, 96)
    """

    channels: Sequence[Any]
    srs: SRS = field(default_factory=SRS)
    num_slots: int = 500
    snr_db: Sequence[float] = tuple(range(31))
    seed: int = field(kw_only=True)
    num_rx: int = 2
    impairments: Impairments | None = None
    continuous: bool = False
    split: str = "train"
    _stored = None  # an opened file's `y`, where the configuration no longer gives those rows

    def __post_init__(self) -> None:
        given = [self.channels] if isinstance(self.channels, Model | str) else self.channels
        object.__setattr__(self, "channels", tuple(as_model(c) for c in given))
        snrs = tuple(number("snr_db", snr, -200) + 0.0 for snr in np.atleast_1d(self.snr_db).tolist())
        object.__setattr__(self, "snr_db", snrs)
        object.__setattr__(self, "num_slots", whole_number("num_slots", self.num_slots, 1, MAX_SLOT))
        for name, values in ("channel names", self.names), ("snr_db", self.snr_db):
            if len(set(values)) != len(values) or not values:
                raise ValueError(f"{name} must be distinct and not empty, not {list(values)}")
        self.slots(0, 1)  # checks the rest

    @property
    def names(self) -> list[str]:
        return [channel.name for channel in self.channels]

    def __len__(self) -> int:
        return len(self.channels) * len(self.snr_db) * self.num_slots

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self.num_rx, self.srs.num_ports, self.srs.num_symbols, self.srs.num_subcarriers

    @property
    def batch_size(self) -> int:
        return max(1, _BATCH_BYTES // (8 * math.prod(self.shape[1:])))

    def labels(self, start: int = 0, stop: int | None = None) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The index into `channels` [row] and the SNR in dB [row], for the rows from `start` up to `stop`."""
        group = np.arange(start, len(self) if stop is None else min(stop, len(self))) // self.num_slots
        return group // len(self.snr_db), np.array(self.snr_db)[group % len(self.snr_db)]

    def slots(self, start: int = 0, stop: int | None = None, device: str | None = None) -> NDArray[np.complex64]:
        """The rows from `start` up to `stop`, complex64 [row, rx, port, symbol, subcarrier], made on `device`."""
        stop = len(self) if stop is None else min(stop, len(self))
        if self._stored is not None:
            if not self._stored:
                raise ValueError("this set's rows are not those that its configuration gives now: keep its file open")
            return self._stored[start:stop]
        out = np.empty((stop - start, *self.shape[1:]), np.complex64)
        for rows, channel, snr, stream, first in self._runs(start, stop):
            options: dict[str, Any] = {"num_rx": self.num_rx, "continuous": self.continuous, "device": device}
            options |= {"impairments": self.impairments, "stream": stream, "first_slot": first}
            out[rows] = on_host(sound(channel, self.srs, rows.stop - rows.start, snr, self.seed, **options))
        return out

    def users(self, start: int = 0, stop: int | None = None) -> Labels:
        """The labels of `phy.users` as float64 [row], from `start` up to `stop`; NaN where the channel is no drop."""
        stop, found = len(self) if stop is None else min(stop, len(self)), Labels()
        for drop in self.channels:
            if isinstance(drop, Drop) and not found:
                found = {name: np.full(stop - start, np.nan) for name in users(drop, seed=0, num_realizations=1)}
        for rows, drop, _, stream, first in self._runs(start, stop):
            if isinstance(drop, Drop):
                count, options = rows.stop - rows.start, dict[str, Any](seed=self.seed, stream=stream)
                if self.continuous:
                    own = users(drop, self.srs.times_s(first + np.arange(count))[:, 0], num_realizations=1, **options)
                else:
                    own = users(drop, num_realizations=count, first_realization=first, **options)
                for name, values in own.items():
                    found[name][rows] = values.ravel()
        return found

    def _runs(self, start: int, stop: int) -> Iterator[tuple[slice, Model, float, str, int]]:
        """The places of rows that share a channel and an SNR; those two; and the rows' stream and first slot."""
        row = start
        while row < stop:
            group, first = divmod(row, self.num_slots)
            channel, snr = self.channels[group // len(self.snr_db)], self.snr_db[group % len(self.snr_db)]
            rows = slice(row - start, (row := min(row + self.num_slots - first, stop)) - start)
            yield rows, channel, snr, f"{self.split}/{_stream_name(channel)}/{snr!r}", first

    def to_json(self) -> str:
        return json.dumps(asdict(self) | {"channels": [c.to_dict() for c in self.channels]}, default=int)

    @classmethod
    def from_json(cls, text: str) -> Dataset:
        fields = json.loads(text)
        fields["channels"] = [model_from_dict(channel) for channel in fields["channels"]]
        fields["srs"] = SRS(**fields["srs"])
        fields["impairments"] = fields["impairments"] and Impairments(**fields["impairments"])
        return cls(**fields)

    def save(self, path: PathLike, device: str | None = None, batches: Iterable[Array] | None = None) -> None:
        """Stream the set to HDF5 in constant memory: `y`, `label`, `snr_db`, and the attributes `types` and `config`.

        With a drop among the channels, the group `users` holds the labels of `users`.

        Args:
            path: The .h5 file.
            device: "cpu", "cuda" or "cuda:N". By default, where the input is.
            batches: Consecutive rows that were synthesised elsewhere, as by `distributed.batches`.
        """
        import h5py

        needed, free = 8 * math.prod(self.shape), shutil.disk_usage(check_writable(path).parent).free
        if needed > free:
            raise OSError(f"the data set takes {needed / 1e9:,.1f} GB and the disk has {free / 1e9:,.1f} GB free")
        if batches is None:
            batches = (self.slots(row, row + self.batch_size, device) for row in range(0, len(self), self.batch_size))
        # Through Python's file, whose errors say their cause; HDF5's own lose it.
        with (
            replacing(path) as temporary,
            temporary.open("w+b") as raw,
            Bar("Synthesising") as bar,
            h5py.File(raw, "w", libver="v108") as file,  # damage to older, unchecked headers crashes HDF5
        ):
            file.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, config=self.to_json(), types=self.names)
            y = file.create_dataset("y", self.shape, np.complex64)
            y.attrs["axes"] = "slot, rx, port, symbol, subcarrier"
            label, snr = (
                file.create_dataset(name, len(self), kind) for name, kind in (("label", "i4"), ("snr_db", "f4"))
            )
            of_users = {name: file.create_dataset(f"users/{name}", len(self), "f8") for name in self.users(0, 1)}
            row, crc = 0, zlib.crc32(file.attrs["config"].encode())
            for batch in batches:
                rows = slice(row, row := row + len(batch))
                y[rows] = batch = np.ascontiguousarray(batch, np.complex64)
                crc = zlib.crc32(batch.data, crc)
                label[rows], snr[rows] = self.labels(rows.start, rows.stop)
                for name, values in (self.users(rows.start, rows.stop) if of_users else {}).items():
                    of_users[name][rows] = values
                bar(row / len(self))
            if row != len(self):
                raise ValueError(f"batches gave {row:,} rows, and the data set has {len(self):,}")
            file.attrs["crc32"] = crc
            for stored in of_users.values():
                stored.attrs["crc32"] = _checksum(stored)


def _checksum(stored: Any) -> int:
    crc, step = 0, _BATCH_BYTES // 8
    for start in range(0, len(stored), step):
        crc = zlib.crc32(stored[start : start + step].data, crc)
    return crc


def _verify(dataset: Dataset, file: Any) -> None:
    y, crc = file["y"], zlib.crc32(file.attrs["config"].encode())
    if (y.shape, y.dtype, list(file.attrs["types"])) != (dataset.shape, np.complex64, dataset.names):
        raise ValueError("its slots do not fit its configuration")
    summed = "crc32" in file.attrs or file.attrs["format_version"] != 1
    for start in tracked(range(0, len(dataset), dataset.batch_size), "Checking"):
        rows = slice(start, start + dataset.batch_size)
        label, snr_db = dataset.labels(rows.start, rows.stop)
        if not (
            np.array_equal(file["label"][rows], label) and np.array_equal(file["snr_db"][rows], snr_db.astype("f4"))
        ):
            raise ValueError("its labels do not fit its configuration")
        slots = y[rows]
        crc = zlib.crc32(slots.data, crc)
        # Format 1 has no checksum, but noise never leaves a sample at exactly 0.
        if not (summed or (slots.all() and np.isfinite(slots).all())):
            raise ValueError("some of its samples have been overwritten")
    of_users = file["users"].values() if any(isinstance(channel, Drop) for channel in dataset.channels) else []
    if (summed and file.attrs["crc32"] != crc) or any(own.attrs["crc32"] != _checksum(own) for own in of_users):
        raise ValueError("its contents do not match their checksum")


def _is_reproduced(dataset: Dataset, y: Any) -> bool:
    """By each channel's first row. Instruction sets differ by 1e-4."""
    rows = range(0, len(dataset), len(dataset) // len(dataset.channels))
    return all(np.linalg.norm(dataset.slots(row, row + 1) - y[row]) <= 1e-3 * np.linalg.norm(y[row]) for row in rows)


@contextmanager
def open_dataset(path: PathLike) -> Iterator[tuple[Dataset, Any]]:
    """Open a saved set, as a context manager. The file is read through once first, to check it.

    Args:
        path: A file from `Dataset.save` or `fastchan synth`.

    Yields:
        Its `Dataset`, and the open HDF5 file. If this version would synthesise other rows than the file's, `slots`
        reads the file.

    Raises:
        ValueError: It is damaged, is no data set, or is from a newer fastchan.
    """
    import h5py

    with ExitStack() as stack:
        with parsing(path, "an HDF5 file"):
            check_file_heaps(path)
            file = stack.enter_context(h5py.File(path, "r"))
            version = int(file.attrs["format_version"]) if file.attrs.get("format") == FORMAT else None
            if version is not None and version <= FORMAT_VERSION:
                _verify(dataset := Dataset.from_json(file.attrs["config"]), file)
        if version is None:
            raise ValueError(f"{path} is not a data set from `fastchan synth`, or is damaged")
        if version > FORMAT_VERSION:
            raise ValueError(f"{path} has format {version}, from a newer fastchan: upgrade to read it")
        if not _is_reproduced(dataset, file["y"]):
            object.__setattr__(dataset, "_stored", file["y"])
        yield dataset, file
