// Every kernel's arguments, as plain data. All pointers are on the device that runs the job, arrays
// are C-ordered, and Python has checked their shapes. kernels/ holds a `plan` and a `run` for each job.
#pragma once

#include "core/portable.hpp"

namespace fastchan {

// How a job divides into independent items.
struct Plan {
  Index items;
  Index scratch_bytes;  // for one item
  Index item_cost_ns;   // rough: decides whether threads are worth starting
};

struct Grid {
  double x_min, y_min, resolution;
  Index height, width;
};

struct Box {
  double x_min, y_min, x_max, y_max;
};

struct Point {
  double x, y;
  Index index;  // the row in the caller's array
};

// Points [begin, end) of one node, and where its second child starts; `middle` is 0 for a leaf.
struct Span {
  std::int32_t begin, end, middle;
};

struct Node {
  Box box;
  std::int32_t first;  // the first of two adjacent children, or a leaf's first point
  std::int32_t count;  // a leaf's points; 0 for an inner node
  Index least_index;   // lets a search skip equally distant points that come later
};

struct Tree {
  const Node* nodes;
  const Point* points;
};

// Where to estimate: `count` points taken in `order`, or with no `xy` the cells of `grid`.
struct Targets {
  const double* xy;
  const std::int32_t* order;
  Index count;
  Grid grid;
};

// Two exponential terms and white noise. Shares and noise are fractions of `variance`.
struct Covariance {
  double variance, distance, second_share, second_distance, noise;
};

// Residuals to interpolate; `weights` (optional) divides each sample's noise variance.
struct Samples {
  const double* values;
  const double* weights;
};

// `std` is optional.
struct Estimates {
  double* mean;
  double* std;
};

struct MortonKeys {
  const double* xy;
  Index count;
  Box box;
  std::uint64_t* keys;
};

struct GatherPoints {
  const double* xy;
  const std::int32_t* order;
  Index count;
  Point* points;
};

// One level of the tree, top down. `splits` becomes 1 for each span that has children.
struct SplitSpans {
  const std::uint64_t* keys;
  Span* spans;
  Index count;
  std::int32_t* splits;
};

// `ranks` is the running sum of `splits`.
struct ChildSpans {
  const Span* spans;
  const std::int32_t* ranks;
  Index count;
  Span* children;
};

// One level of the tree, bottom up. The level starts at nodes[first] and the next one follows it.
struct BoundNodes {
  const Span* spans;
  const std::int32_t* ranks;
  Index count;
  const Point* points;
  Index first;
  Node* nodes;
};

// `indices` is [target, k], nearest first.
struct FindNeighbors {
  Tree tree;
  Targets targets;
  int k;
  std::int32_t* indices;
};

// On a grid, only the cells of `out` that hold NaN are written.
struct KnnSearch {
  Tree tree;
  Targets targets;
  int k;
  bool by_distance;
  const double* values;
  double* out;
};

// Copies `values` minus `center` into the middle of a NaN frame, `margin` wide and `stride` across.
// Counts the values beyond `limit` in `bad`.
struct FrameGrid {
  const double* values;
  Index height, width, margin, stride;
  double center, limit;
  float* framed;
  Index* bad;
};

// Visits `offsets` (into `framed`) in order. Cells that find fewer than k samples are left NaN,
// and counted in `unfinished`.
struct KnnScan {
  const double* values;
  const float* framed;
  Index height, width, margin, stride;
  double center;
  const std::int32_t* offsets;
  const float* weights;
  Index num_offsets;
  int k;
  double* out;
  Index* unfinished;
};

struct MmseSearch {
  Tree tree;
  Targets targets;
  int k;
  const double* xy;
  Samples samples;
  Covariance covariance;
  Estimates out;
};

// As MmseSearch, with the neighbours given as `indices` [target, k]; -1 pads a short list.
struct MmseListed {
  const double* target_xy;
  Index count;
  const std::int32_t* indices;
  int k;
  const double* xy;
  Samples samples;
  Covariance covariance;
  Estimates out;
};

// Estimates `cells` (flat indices) from the at most k samples within `window` cells of each.
struct MmseWindow {
  const double* values;
  Grid grid;
  const Index* cells;
  Index count;
  Index window;
  int k;
  Covariance covariance;
  Estimates out;
};

// Solves one dense MMSE system a tile. `values` and `weights` are [tile, side, side], with NaN and 0 where
// empty; `covariances` is [tile, period, period], indexed by offsets from its middle entry.
// No tile holds more than `most` samples.
struct SolveTiles {
  const float* values;
  const float* covariances;
  Index count;
  int side, period, most;
  float* weights;
};

// Exponential terms shared by all samples, by those of one server and by those of one pass, and white noise.
struct PassCovariance {
  double variance, distance, server_variance, server_distance, pass_variance, pass_distance, noise_variance;
};

// A row of `samples` is x, y, residual, pass, server (-1: no id), a factor on its pass's error and its noise, a
// further one on the noise's variance, and its vote. `indices` is [target, k], nearest first; -1 pads a short list.
// A target is on a new pass with the server left to the vote, unless `own_rows` says which sample it is.
// `out` is [4, target]: mean, variance, the nearest samples' chi-square less their number, and the likeliest server.
struct PassMmse {
  const double* target_xy;
  const Index* own_rows;
  Index count;
  const std::int32_t* indices;
  int k;
  const double* samples;
  PassCovariance covariance;
  double vote_distance;
  double* out;
};

// Reads tiled maps at each of `xy`. `cells` is [tile, 32, 32, 4], and `directory` a hash table of (key, first tile,
// end), as maps/database/atlas.py makes it. With no `owners` there is one map, whose cells start with level, standard
// deviation and server. With them, each tile is of the layer `owners[tile]`, the third number is the gap to a sample,
// and the layers whose `usual_gaps` are not negative compete. `best` is -1, and the others NaN, where nothing is
// known. `bad_row` starts at `count`, and drops to the first row that is not finite.
struct BestServer {
  const double* xy;
  Index count;
  double x_origin, y_origin, resolution;
  const Index* directory;
  Index directory_size;
  const float* cells;
  const std::int32_t* owners;
  const float* usual_gaps;
  float* value;
  float* std;
  Index* best;
  Index* bad_row;
};

// Which draws to make: item i is row rows[i] (or i) of the call, and draws for slot first_slot + row.
struct Draws {
  std::uint64_t key;
  Index first_slot;
  const Index* rows;
  Index count;
};

// A table with a row per row of the call; with a step of 0 they share one.
struct PerRow {
  const double* data;
  Index step;
};

// Complex tap gains [item, time, link, tap], with link = tx * num_rx + rx and taps padded to `tap_stride`.
struct Gains {
  float* data;
  Index num_times;
  int num_tx, num_rx, num_taps, tap_stride;
};

// The raw generator on `counters` [count, 4], for known-answer tests.
struct PhiloxWords {
  std::uint64_t key;
  const std::uint32_t* counters;
  Index count;
  std::uint32_t* out;
};

// out[item, column] is uniform within +-limits[column].
struct DrawImpairments {
  Draws draws;
  const double* limits;
  int columns;
  double* out;
};

// Uncorrelated unit-power fading. With `one_trajectory`, items are stretches of realisation 0.
struct Sinusoids {
  Draws draws;
  bool one_trajectory;
  PerRow times;
  double doppler_hz;
  Gains gains;
};

// Turns uncorrelated fading into the channel's tap gains. With `time_root` [time, time] the fading is drawn
// here, Gaussian; without, it is already in `gains`. `link_root` [link, link] is complex and optional.
// `amplitudes` is [2, tap_stride]: Rayleigh, then line of sight. `shifts_hz` [tx, time] is optional.
struct TapGains {
  Draws draws;
  bool one_trajectory;
  PerRow times;
  const float* time_root;
  const float* link_root;
  const float* amplitudes;
  double los_doppler_hz;
  bool random_los_phase;
  const double* delays_s;
  PerRow shifts_hz;
  Gains gains;
};

// Sums the taps over subcarriers and adds the receiver. `steering` is [block, tap, 2, 16] and
// `frequencies_hz` [block, 16], in blocks of 16 subcarriers. An impairments row is gain, timing (s),
// frequency offset (Hz), then each antenna's phase in turns; it and `noise_std` are optional. `out` is
// complex [row, rx, tx, time, subcarrier].
struct Response {
  Draws draws;
  PerRow times;
  Gains gains;
  const float* steering;
  const float* frequencies_hz;
  Index num_subcarriers;
  PerRow shifts_hz;
  PerRow impairments;
  PerRow noise_std;
  float* out;
};

// What tells a floor of white noise from paths; phy/delay_spectrum.py explains the values.
struct FloorLimits {
  PerRow factors;  // over the level: the lower quartile, a path, a ripple and a trough; then the troughs let pass
  double spurs, least_level;        // shares of a spectrum's mean
  double least_room, most_troughs;  // in bins, and as a share of those
};

// The floor of delay spectra [row, bin].
struct NoiseFloor {
  const float* spectra;
  Index count, size;
  FloorLimits limits;
  double* level;
  bool* paths;  // [row, bin]
  bool* is_white;
};

// out [3, slot]: the mean power of complex `y` [slot, link, symbol, tone], its noise, and the noise that the
// differences between its symbols show. `delays` is complex [slot, look, size]: the tapered transforms of its rows.
struct SlotNoise {
  const float* y;
  Index count, links, symbols, tones;
  const float* delays;
  Index looks, size;
  FloorLimits limits;
  double* out;
};

// Splits complex slots `y` [slot, link, symbol, tone] into `inside` [slot, link, symbol, dimension], their part in
// the span of a basis, and a rest that should be white noise. `by_tone` is [tone, 2, padded dimension] and
// `by_dimension` [dimension, 2, padded tone]; both are padded to 16. `inside` is turned back by the phase step between
// symbols, as far as the one whose cosine is `least_step_cosine`. `stats` is [slot, kSiftStats]; see
// kernels/wct/sift.hpp.
struct Sift {
  const float* y;
  Index count;
  int links, symbols, tones, dimensions;
  const float* by_tone;
  const float* by_dimension;
  float least_step_cosine;
  float* inside;
  float* stats;
};

// The likelihood of one channel type, integrated over SNR, timing and phases. wct/type_model.py makes the tables.
struct Evidence {
  const float* inside;   // complex [slot, link, size]
  const double* levels;  // [slot, 4]: energy, noise floor, noise variance, first row of the SNR tables
  Index count;
  int links, size, samples;
  int modes, terms, timing_nodes;
  const float* expansion;  // [size, 2, padded mode and term]: each mode as a Chebyshev series in the timing
  int snr_rows, snr_step;
  const float* whitening;  // complex [snr, mode, link, link], lower triangular
  const float* direct;     // complex [snr, mode, link]: the whitened direct path
  const float* snr_terms;  // [snr, 2]: the SNR, and the log-determinant less the log prior
  int links_per_phase;     // 0: the phase is known
  int amplitude;           // see kernels/wct/evidence.hpp
  double* out;             // [slot, 3]: log-likelihood, mean timing within +-1, unexplained energy
};

// out [row, 4 constellations], in dB, from the linear `sinr` [row, element]. `shortfall` [rows, 4] falls strictly: the
// bits that each constellation loses at first_db, first_db + step_db, and so on.
struct EffectiveSnr {
  const float* sinr;
  Index count, elements;
  const double* shortfall;
  Index rows;
  double first_db, step_db;
  double* out;
};

// Outer-loop link adaptation, once for each setting. In each slot it takes the last MCS whose margin plus the offset
// is not negative. The offset moves with the ACK from `delay` slots before; above `most_used_db` it is only a credit.
// A block that fails is sent again every `delay` slots, and those slots get -1.
struct OuterLoop {
  const double* margins_db;      // [slot, mcs]
  const std::uint8_t* failures;  // [slot, mcs]: how many transmissions of a block first sent there would fail
  Index num_slots;
  int num_mcs;
  const double* settings;  // [setting, 2]: the step down in dB, and the BLER target
  Index num_settings, delay;
  int max_transmissions;
  double most_offset_db, most_used_db;
  Index* out;  // [setting, slot]
};

// The jobs below combine their elements, which each back end arranges in its own way.

// Writes the box, then the first row that is not finite and within `limit` (or -1), as five doubles.
struct Bounds {
  const double* xy;
  Index count;
  double limit;
  double* out;
};

// Records outside the grid are left out. `bad_row` starts at
// `count`, and drops to the first row that is not finite and within the limits.
struct Quantize {
  const double* xy;
  const double* values;
  Index count;
  Grid grid;
  double position_limit, value_limit;
  double* mean;
  std::int32_t* counts;
  Index* bad_row;
};

// A stable sort of `keys` in place; `order` receives where each came from.
struct SortKeys {
  std::uint64_t* keys;
  Index count;
  std::int32_t* order;
};

}  // namespace fastchan

// The jobs that are made of independent items.
#define FASTCHAN_ITEM_JOBS(X) \
  X(MortonKeys)               \
  X(GatherPoints)             \
  X(SplitSpans)               \
  X(ChildSpans)               \
  X(BoundNodes)               \
  X(FindNeighbors)            \
  X(KnnSearch)                \
  X(FrameGrid)                \
  X(KnnScan)                  \
  X(MmseSearch)               \
  X(MmseListed)               \
  X(MmseWindow)               \
  X(SolveTiles)               \
  X(PassMmse)                 \
  X(BestServer)               \
  X(PhiloxWords)              \
  X(DrawImpairments)          \
  X(Sinusoids)                \
  X(TapGains)                 \
  X(Response)                 \
  X(NoiseFloor)               \
  X(SlotNoise)                \
  X(Sift)                     \
  X(Evidence)                 \
  X(EffectiveSnr)             \
  X(OuterLoop)
