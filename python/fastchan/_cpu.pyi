from typing import Any, Protocol

class _Job(Protocol):
    """Takes a Backend, then the fields of the job of the same name in csrc/core/jobs.hpp."""

    def __call__(self, host: Any, /, *fields: Any) -> None: ...

BestServer: _Job
BoundNodes: _Job
Bounds: _Job
ChildSpans: _Job
DrawImpairments: _Job
EffectiveSnr: _Job
Evidence: _Job
FindNeighbors: _Job
FrameGrid: _Job
GatherPoints: _Job
KnnScan: _Job
KnnSearch: _Job
MmseListed: _Job
MmseSearch: _Job
MmseWindow: _Job
MortonKeys: _Job
NoiseFloor: _Job
OuterLoop: _Job
PassMmse: _Job
PhiloxWords: _Job
Quantize: _Job
Response: _Job
Sift: _Job
Sinusoids: _Job
SlotNoise: _Job
SolveTiles: _Job
SortKeys: _Job
SplitSpans: _Job
TapGains: _Job

NODE_BYTES: int
POINT_BYTES: int
SPAN_BYTES: int

def available_levels() -> list[str]: ...
def level() -> str: ...
def set_level(name: str, /) -> None: ...
def num_threads() -> int: ...
def set_num_threads(count: int, /) -> None: ...
