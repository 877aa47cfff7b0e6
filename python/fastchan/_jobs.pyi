# Written by .ci/job_stub.py from csrc/jobs, which explains each field.
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

class Job: ...

@dataclass(kw_only=True)
class TiledMap:
    x_origin: float
    y_origin: float
    resolution: float
    directory: NDArray[np.int64]
    directory_size: int
    cells: NDArray[np.float32]
    owners: NDArray[np.int32] | None = None

@dataclass(kw_only=True)
class BestServer(Job):
    xy: NDArray[np.float64]
    count: int
    map: TiledMap
    support_m: NDArray[np.float32] | None = None
    value: NDArray[np.float32]
    std: NDArray[np.float32]
    best: NDArray[np.int64]

@dataclass(kw_only=True)
class ToneGrid:
    size: int
    tones: int
    rbs: int
    places: NDArray[np.int32]
    rb_edges: NDArray[np.int32]
    group: int
    block: int
    block_span: int
    shift: float
    reach: float
    early: float
    late: float

@dataclass(kw_only=True)
class DelayMoments(Job):
    spectra: NDArray[np.float32]
    looks: NDArray[np.float64]
    count: int
    grid: ToneGrid
    blur: float
    least_hidden: float
    repeated_noise: float
    out: NDArray[np.float64]

@dataclass(kw_only=True)
class RippleSums(Job):
    count: int
    earlier: int
    terms: int
    lags: int
    gaps: NDArray[np.int64]
    energy: NDArray[np.float32]
    blur: NDArray[np.float32]
    products: NDArray[np.float32]
    weights: NDArray[np.float32]
    least: NDArray[np.float32]
    totals: NDArray[np.float64]
    out: NDArray[np.float64]

@dataclass(kw_only=True)
class DopplerScores(Job):
    magnitude: NDArray[np.float64]
    error: NDArray[np.float64]
    count: int
    lags: int
    deficits: NDArray[np.float32]
    dopplers: int
    scores: NDArray[np.float32]

@dataclass(kw_only=True)
class Findings:
    count: int
    rx: int
    ports: int
    symbols: int
    grid: ToneGrid
    y: NDArray[np.float32]
    levels: NDArray[np.float64]
    spectra: NDArray[np.float32]
    tone_noise: NDArray[np.float32]
    by_rb: NDArray[np.float32]
    by_antenna: NDArray[np.float32]
    left_out: NDArray[np.uint8]
    flags: NDArray[np.uint8]
    window: NDArray[np.int32]

@dataclass(kw_only=True)
class InspectOccasions(Job):
    found: Findings
    delays: NDArray[np.float32]
    repaired: bool

@dataclass(kw_only=True)
class JudgeOccasions(Job):
    found: Findings
    memory: NDArray[np.float32] | None = None
    sharing: int

@dataclass(kw_only=True)
class RepairOccasions(Job):
    found: Findings
    out: NDArray[np.float32]
    unseen: NDArray[np.float32]

@dataclass(kw_only=True)
class Correlate(Job):
    rows: NDArray[np.float64]
    columns: NDArray[np.float64]
    count: int
    width: int
    out: NDArray[np.float32]

@dataclass(kw_only=True)
class Tree:
    nodes: NDArray[np.uint8]
    points: NDArray[np.uint8]

@dataclass(kw_only=True)
class Grid:
    x_min: float
    y_min: float
    resolution: float
    height: int
    width: int

@dataclass(kw_only=True)
class Targets:
    xy: NDArray[np.float64] | None = None
    order: NDArray[np.int32] | None = None
    count: int
    grid: Grid

@dataclass(kw_only=True)
class KnnSearch(Job):
    tree: Tree
    targets: Targets
    k: int
    by_distance: bool
    values: NDArray[np.float64]
    out: NDArray[np.float64]

@dataclass(kw_only=True)
class Frame:
    height: int
    width: int
    margin: int
    stride: int
    center: float

@dataclass(kw_only=True)
class FrameGrid(Job):
    values: NDArray[np.float64]
    frame: Frame
    limit: float
    framed: NDArray[np.float32]
    bad: NDArray[np.int64]

@dataclass(kw_only=True)
class KnnScan(Job):
    values: NDArray[np.float64]
    framed: NDArray[np.float32]
    frame: Frame
    offsets: NDArray[np.int32]
    weights: NDArray[np.float32]
    k: int
    out: NDArray[np.float64]
    unfinished: NDArray[np.int64]

@dataclass(kw_only=True)
class Samples:
    xy: NDArray[np.float64]
    values: NDArray[np.float64]
    weights: NDArray[np.float64] | None = None

@dataclass(kw_only=True)
class Covariance:
    variance: float
    distance: float
    second_share: float
    second_distance: float
    noise: float

@dataclass(kw_only=True)
class Estimates:
    mean: NDArray[np.float64]
    std: NDArray[np.float64]

@dataclass(kw_only=True)
class MmseSearch(Job):
    tree: Tree
    targets: Targets
    k: int
    samples: Samples
    covariance: Covariance
    out: Estimates

@dataclass(kw_only=True)
class MmseListed(Job):
    target_xy: NDArray[np.float64]
    count: int
    indices: NDArray[np.int32]
    k: int
    samples: Samples
    covariance: Covariance
    out: Estimates

@dataclass(kw_only=True)
class MmseWindow(Job):
    values: NDArray[np.float64]
    grid: Grid
    cells: NDArray[np.int64]
    count: int
    window: int
    k: int
    covariance: Covariance
    out: Estimates

@dataclass(kw_only=True)
class PassCovariance:
    variance: float
    distance: float
    server_variance: float
    server_distance: float
    pass_variance: float
    pass_distance: float
    noise_variance: float

@dataclass(kw_only=True)
class PassMmse(Job):
    target_xy: NDArray[np.float64]
    own_rows: NDArray[np.int64] | None = None
    count: int
    indices: NDArray[np.int32]
    k: int
    samples: NDArray[np.float64]
    covariance: PassCovariance
    vote_distance: float
    out: NDArray[np.float64]

@dataclass(kw_only=True)
class SolveTiles(Job):
    values: NDArray[np.float32]
    covariances: NDArray[np.float32]
    count: int
    side: int
    period: int
    most: int
    weights: NDArray[np.float32]

@dataclass(kw_only=True)
class Information:
    shortfall: NDArray[np.float64]
    rows: int
    first_db: float
    step_db: float

@dataclass(kw_only=True)
class Receiver:
    rx: int
    ports: int
    tones: int
    precoders: int
    codebook: NDArray[np.float32]
    estimation_error: float
    information: Information

@dataclass(kw_only=True)
class AdapterSetup:
    receiver: Receiver
    symbols: int
    hop_tones: int
    hops: int
    hop_rbs: int
    blocks: int
    block_tones: int
    block_judged: int
    edges: NDArray[np.int32]
    rbs: NDArray[np.int32]
    frequencies: NDArray[np.float32]
    analysis: NDArray[np.float32]
    synthesis: NDArray[np.float32]
    judging: NDArray[np.float32]
    dopplers: int
    correlations: NDArray[np.float32]
    interpolators: NDArray[np.float32]
    period: int
    records: int
    data_lead: float
    slot_ms: float
    bler_target: float
    price_step: float
    sinr_error_db: float
    harq: bool
    num_mcs: int

@dataclass(kw_only=True)
class AdapterSize(Job):
    setup: AdapterSetup
    out: NDArray[np.int64]

@dataclass(kw_only=True)
class AdapterState:
    setup: AdapterSetup
    users: int
    floats: NDArray[np.float32]
    marks: NDArray[np.int64]

@dataclass(kw_only=True)
class Soundings:
    count: int
    y: NDArray[np.float32]
    noise: NDArray[np.float64]
    rb_noise: NDArray[np.float32]
    when: NDArray[np.int64]

@dataclass(kw_only=True)
class HearSrs(Job):
    state: AdapterState
    heard: Soundings

@dataclass(kw_only=True)
class MakeGrant(Job):
    state: AdapterState
    slot: int
    parts: int
    spans: NDArray[np.int32]
    schemes: NDArray[np.float32]
    power_db: float
    final: bool
    out: NDArray[np.float32]

@dataclass(kw_only=True)
class TakeOutcome(Job):
    state: AdapterState
    slot: int
    mcs: int
    ack: bool
    sinr_db: float

@dataclass(kw_only=True)
class PlayLinks(Job):
    state: AdapterState
    heard: Soundings
    grants: int
    parts: int
    sizes: int
    delay_slots: int
    delay_grants: int
    max_transmissions: int
    slots: NDArray[np.int64]
    spans: NDArray[np.int32]
    size_of: NDArray[np.int64]
    schemes: NDArray[np.float32]
    power_db: NDArray[np.float64]
    missed: NDArray[np.bool]
    failures: NDArray[np.uint8]
    sinr_db: NDArray[np.float64]
    mcs: NDArray[np.int64]
    option: NDArray[np.int64]

@dataclass(kw_only=True)
class KeepDelayWindow(Job):
    y: NDArray[np.float32]
    count: int
    links: int
    symbols: int
    tones: int
    dimensions: int
    kept: int
    turns: NDArray[np.float32]
    kept_turns: NDArray[np.float32]
    analysis: NDArray[np.float32]
    synthesis: NDArray[np.float32]
    energy: NDArray[np.float64]
    h: NDArray[np.float32]

@dataclass(kw_only=True)
class EffectiveSnr(Job):
    sinr: NDArray[np.float32]
    count: int
    elements: int
    information: Information
    out: NDArray[np.float64]

@dataclass(kw_only=True)
class OuterLoop(Job):
    margins_db: NDArray[np.float64]
    failures: NDArray[np.uint8]
    missed: NDArray[np.bool]
    num_grants: int
    num_mcs: int
    settings: NDArray[np.float64]
    num_settings: int
    delay: int
    max_transmissions: int
    most_offset_db: float
    most_used_db: float
    out: NDArray[np.int8]
    last_offset_db: NDArray[np.float64]

@dataclass(kw_only=True)
class LinkQuality(Job):
    receiver: Receiver
    h: NDArray[np.float32]
    unknown: NDArray[np.float32]
    num_times: int
    moments: int
    count: int
    parts: int
    times: NDArray[np.int64]
    snr: NDArray[np.float32]
    spans: NDArray[np.int32]
    out: NDArray[np.float64]

@dataclass(kw_only=True)
class Anchors:
    worlds: NDArray[np.int64] | None = None
    series: NDArray[np.int32] | None = None
    steps: NDArray[np.int64] | None = None
    places: NDArray[np.float64] | None = None
    starts: NDArray[np.float64] | None = None
    num_taps: NDArray[np.int32] | None = None
    xpr_db: NDArray[np.float64] | None = None
    sources: NDArray[np.uint32] | None = None

@dataclass(kw_only=True)
class DrawClusters(Job):
    key: int
    count: int
    anchors: Anchors
    constants: NDArray[np.float64]
    delay_spreads_s: NDArray[np.float64]
    spreads: NDArray[np.float64]
    means: NDArray[np.float64]
    k_db: NDArray[np.float64]
    scales: NDArray[np.float64]
    delays_s: NDArray[np.float64]
    centres: NDArray[np.float64]
    amplitudes: NDArray[np.float64]

@dataclass(kw_only=True)
class Track:
    anchors: NDArray[np.int32] | None = None
    weights: NDArray[np.float32] | None = None
    num_taps: NDArray[np.int32] | None = None
    delays_s: NDArray[np.float64] | None = None

@dataclass(kw_only=True)
class Gains:
    data: NDArray[np.float32]
    num_times: int
    num_tx: int
    num_rx: int
    num_taps: int
    tap_stride: int
    track: Track

@dataclass(kw_only=True)
class MixAntennas(Job):
    count: int
    gains: Gains
    along_tx: bool
    factor: NDArray[np.float32]
    projection: NDArray[np.float32] | None = None
    rank: int

@dataclass(kw_only=True)
class PhiloxWords(Job):
    key: int
    counters: NDArray[np.uint32]
    count: int
    out: NDArray[np.uint32]

@dataclass(kw_only=True)
class Draws:
    key: int
    first_slot: int
    rows: NDArray[np.int64] | None = None
    count: int

@dataclass(kw_only=True)
class DrawImpairments(Job):
    draws: Draws
    limits: NDArray[np.float64]
    columns: int
    out: NDArray[np.float64]

@dataclass(kw_only=True)
class PerRow:
    data: NDArray[np.float64] | None = None
    step: int

@dataclass(kw_only=True)
class TapGains(Job):
    draws: Draws
    one_trajectory: bool
    times: PerRow
    time_root: NDArray[np.float32] | None = None
    root_per_row: bool
    link_root: NDArray[np.float32] | None = None
    amplitudes: PerRow
    los_doppler_hz: float
    random_los_phase: bool
    delays_s: PerRow
    centre_hz: float
    shifts_hz: PerRow
    gains: Gains

@dataclass(kw_only=True)
class Lines:
    data: NDArray[np.float32]
    first_time: int
    num_times: int
    num_columns: int

@dataclass(kw_only=True)
class CopyGains(Job):
    draws: Draws
    gains: Gains
    columns: NDArray[np.int64] | None = None
    out: Lines

@dataclass(kw_only=True)
class MovingFilter:
    taps: NDArray[np.float32]
    offsets: NDArray[np.int32]
    num_tx: int
    num_rx: int
    num_lags: int
    reach: int
    knot_step: int
    hold: int
    first_sample: int
    num_samples: int

@dataclass(kw_only=True)
class Propagate(Job):
    draws: Draws
    window: NDArray[np.float32]
    filter: MovingFilter
    noise_std: PerRow
    out: NDArray[np.float32]
    first_column: int
    num_columns: int

@dataclass(kw_only=True)
class PropagateBack(Job):
    count: int
    received: NDArray[np.float32]
    filter: MovingFilter
    window: NDArray[np.float32]

@dataclass(kw_only=True)
class SampleFields(Job):
    key: int
    worlds: NDArray[np.int64]
    series: NDArray[np.int32]
    places: NDArray[np.float64]
    scales: NDArray[np.float64]
    first_field: int
    num_fields: int
    out: NDArray[np.float32]

@dataclass(kw_only=True)
class Rays:
    values: NDArray[np.float32]
    cosines: NDArray[np.float64]
    count: int
    num_rays: int
    base_slants: int
    user_slants: int
    num_taps: int
    tap_stride: int

@dataclass(kw_only=True)
class SumRays(Job):
    draws: Draws
    times: PerRow
    doppler_hz: float
    anchor_step: float
    centre_hz: float
    delays_s: PerRow
    ranges: NDArray[np.float64] | None = None
    rays: Rays
    places: NDArray[np.float32]
    links: NDArray[np.int32]
    gains: Gains

@dataclass(kw_only=True)
class Panel:
    orientations: PerRow
    slants: NDArray[np.float32]
    is_directional: bool

@dataclass(kw_only=True)
class DrawRays(Job):
    draws: Draws
    anchors: Anchors
    centres: PerRow
    widths: PerRow
    offsets: NDArray[np.float64]
    limits: PerRow
    base: Panel
    user: Panel
    travel: PerRow
    amplitudes: PerRow
    ranges: NDArray[np.float64] | None = None
    xpr_db: float
    rays: Rays
    powers: NDArray[np.float32] | None = None

@dataclass(kw_only=True)
class Response(Job):
    draws: Draws
    times: PerRow
    gains: Gains
    steering: NDArray[np.float32] | None = None
    frequencies_hz: NDArray[np.float32]
    is_mirrored: bool
    shifts_hz: PerRow
    impairments: PerRow
    noise_std: PerRow
    time_names: NDArray[np.int64] | None = None
    frequency_names: NDArray[np.uint32] | None = None
    out: Lines

@dataclass(kw_only=True)
class ScaledResponse(Job):
    response: Response
    delays_s: PerRow
    offsets_hz: NDArray[np.float64]

@dataclass(kw_only=True)
class Sinusoids(Job):
    draws: Draws
    one_trajectory: bool
    times: PerRow
    doppler_hz: float
    gains: Gains

@dataclass(kw_only=True)
class Box:
    x_min: float
    y_min: float
    x_max: float
    y_max: float

@dataclass(kw_only=True)
class MortonKeys(Job):
    xy: NDArray[np.float64]
    count: int
    box: Box
    keys: NDArray[np.uint64]

@dataclass(kw_only=True)
class GatherPoints(Job):
    xy: NDArray[np.float64]
    order: NDArray[np.int32]
    count: int
    points: NDArray[np.uint8]

@dataclass(kw_only=True)
class SplitSpans(Job):
    keys: NDArray[np.uint64]
    spans: NDArray[np.uint8]
    count: int
    splits: NDArray[np.int32]

@dataclass(kw_only=True)
class ChildSpans(Job):
    spans: NDArray[np.uint8]
    ranks: NDArray[np.int32]
    count: int
    children: NDArray[np.uint8]

@dataclass(kw_only=True)
class BoundNodes(Job):
    spans: NDArray[np.uint8]
    ranks: NDArray[np.int32]
    count: int
    points: NDArray[np.uint8]
    first: int
    nodes: NDArray[np.uint8]

@dataclass(kw_only=True)
class FindNeighbors(Job):
    tree: Tree
    targets: Targets
    k: int
    indices: NDArray[np.int32]

@dataclass(kw_only=True)
class HeightMap:
    grid: Grid
    metres: NDArray[np.float32] | None = None

@dataclass(kw_only=True)
class GroundHeights(Job):
    xy: NDArray[np.float64]
    count: int
    ground: HeightMap
    position_limit: float
    out: NDArray[np.float64]
    bad_row: NDArray[np.int64]

@dataclass(kw_only=True)
class Bullington(Job):
    xy: NDArray[np.float64]
    ground_m: NDArray[np.float64]
    count: int
    ground: HeightMap
    roofs: HeightMap
    x: float
    y: float
    antenna_m: float
    receiver_m: float
    clear_m: float
    wavelength_m: float
    earth_radius_m: float
    out: NDArray[np.float64]

@dataclass(kw_only=True)
class CountPasses(Job):
    tree: Tree
    targets: Targets
    k: int
    passes: NDArray[np.int32]
    reach: float
    number: NDArray[np.float64]
    alone: NDArray[np.bool]

@dataclass(kw_only=True)
class LinkFixes(Job):
    xy: NDArray[np.float64]
    seconds: NDArray[np.float64]
    groups: NDArray[np.int64]
    count: int
    tracks: NDArray[np.int64]

@dataclass(kw_only=True)
class Odometer(Job):
    xy: NDArray[np.float64]
    chord_m: NDArray[np.float64]
    tracks: NDArray[np.int64]
    count: int
    metres: NDArray[np.float64]
    turns: NDArray[np.float64]

@dataclass(kw_only=True)
class Projected:
    inside: NDArray[np.float32]
    stats: NDArray[np.float32]
    count: int
    links: int
    symbols: int
    dimensions: int
    samples: int
    spare: int
    floor_share: float

@dataclass(kw_only=True)
class TypeTables:
    links: int
    size: int
    samples: int
    modes: int
    terms: int
    timing_nodes: int
    expansion: NDArray[np.float32]
    snr_rows: int
    snr_step: int
    whitening: NDArray[np.float32]
    direct: NDArray[np.float32]
    snr_terms: NDArray[np.float32]
    links_per_phase: int
    amplitude: int
    knows_gain: bool
    first_row_db: float
    last_row: int
    log_weight: float
    num_penalties: int
    penalty: NDArray[np.float64]
    first_penalty_db: float

@dataclass(kw_only=True)
class Evidence(Job):
    pieces: Projected
    type: TypeTables
    out: NDArray[np.float64]

@dataclass(kw_only=True)
class DelayBasis:
    tones: int
    dimensions: int
    by_tone: NDArray[np.float32]
    by_dimension: NDArray[np.float32]

@dataclass(kw_only=True)
class ProjectOntoDelayBasis(Job):
    y: NDArray[np.float32]
    count: int
    links: int
    symbols: int
    basis: DelayBasis
    least_step_cosine: float
    inside: NDArray[np.float32]
    stats: NDArray[np.float32]

@dataclass(kw_only=True)
class NoiseLimits:
    lag_mean: NDArray[np.float64]
    lag_whitening: NDArray[np.float64]
    most_clumping: float
    most_lags: float
    least_outside: float

@dataclass(kw_only=True)
class Misalignment:
    prior_nats: float
    antennas: int
    is_flat: NDArray[np.bool]
    lag: int
    least_coherence: float
    timing_cosine: float
    latest_cosine: float

@dataclass(kw_only=True)
class JudgeSlots(Job):
    y: NDArray[np.float32]
    count: int
    tones: int
    pieces: Projected
    evidence: NDArray[np.float64]
    limits: NoiseLimits
    loose: Misalignment
    timing_ns: float
    least_evidence: float
    scores: NDArray[np.float64]
    found: NDArray[np.float64]
    flags: NDArray[np.bool]

@dataclass(kw_only=True)
class Bounds(Job):
    xy: NDArray[np.float64]
    count: int
    limit: float
    out: NDArray[np.float64]

@dataclass(kw_only=True)
class Quantize(Job):
    xy: NDArray[np.float64]
    values: NDArray[np.float64]
    count: int
    grid: Grid
    position_limit: float
    value_limit: float
    mean: NDArray[np.float64]
    counts: NDArray[np.int32]
    bad_row: NDArray[np.int64]

@dataclass(kw_only=True)
class SortKeys(Job):
    keys: NDArray[np.uint64]
    count: int
    order: NDArray[np.int32]
