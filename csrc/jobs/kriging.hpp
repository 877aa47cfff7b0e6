// The jobs that estimate a map from its samples.
#pragma once

#include "jobs/spatial.hpp"

namespace fastchan {

constexpr int kScanBatch = 4;  // offsets that a scan visits between tests for being done

// Two exponential terms and white noise. Shares and noise are fractions of `variance`.
struct Covariance {
  double variance, distance, second_share, second_distance, noise;

  FASTCHAN_FIELDS(Covariance, variance, distance, second_share, second_distance, noise)
};

// Residuals to interpolate at `xy`; `weights` divides each sample's noise variance.
struct Samples {
  View<const double> xy;
  View<const double> values;
  Optional<const double> weights;

  FASTCHAN_FIELDS(Samples, xy, values, weights)
  void check(Needs& needs) const {
    needs.length(xy, 2 * values.size);
    needs.at_least(values, 1);
    needs.length(weights, values.size);
  }
};

struct Estimates {
  View<double> mean, std;

  FASTCHAN_FIELDS(Estimates, mean, std)
  void hold(Needs& needs, Index count) const {
    needs.length(mean, count);
    needs.length(std, count);
  }
};

// On a grid, only the cells of `out` that hold NaN are written.
struct KnnSearch {
  Tree tree;
  Targets targets;
  int k;
  bool by_distance;
  View<const double> values;
  View<double> out;

  FASTCHAN_FIELDS(KnnSearch, tree, targets, k, by_distance, values, out)
  void check(Needs& needs) const {
    tree.holds(needs, k);
    needs.length(values, tree.points.size);
    needs.length(out, targets.size());
  }
};

// A grid [height, width] in the middle of a NaN frame, `margin` wide and `stride` across, less `center`.
struct Frame {
  Index height, width, margin, stride;
  double center;

  FASTCHAN_FIELDS(Frame, height, width, margin, stride, center)
  void check(Needs& needs) const { needs.that(stride >= width + 2 * margin, "stride >= width + 2 * margin"); }
  Index size() const { return (height + 2 * margin) * stride; }
};

// Copies `values` into their frame, and counts those beyond `limit` in `bad`.
struct FrameGrid {
  View<const double> values;
  Frame frame;
  double limit;
  View<float> framed;
  View<Index> bad;

  FASTCHAN_FIELDS(FrameGrid, values, frame, limit, framed, bad)
  void check(Needs& needs) const {
    needs.length(values, frame.height * frame.width);
    needs.length(framed, frame.size());
    needs.length(bad, 1);
  }
};

// Visits `offsets` (into `framed`) in order. Cells that find fewer than k samples are left NaN,
// and counted in `unfinished`.
struct KnnScan {
  View<const double> values;
  View<const float> framed;
  Frame frame;
  View<const std::int32_t> offsets;
  View<const float> weights;
  int k;
  View<double> out;
  View<Index> unfinished;

  FASTCHAN_FIELDS(KnnScan, values, framed, frame, offsets, weights, k, out, unfinished)
  void check(Needs& needs) const {
    needs.length(values, frame.height * frame.width);
    needs.length(framed, frame.size());
    needs.length(offsets, round_up(weights.size, kScanBatch));
    needs.length(weights, offsets.size);
    needs.length(out, values.size);
    needs.length(unfinished, 1);
  }
};

struct MmseSearch {
  Tree tree;
  Targets targets;
  int k;
  Samples samples;
  Covariance covariance;
  Estimates out;

  FASTCHAN_FIELDS(MmseSearch, tree, targets, k, samples, covariance, out)
  void check(Needs& needs) const {
    tree.holds(needs, k);
    needs.length(samples.values, tree.points.size);
    out.hold(needs, targets.size());
  }
};

// As MmseSearch, with the neighbours given as `indices` [target, k]; -1 pads a short list.
struct MmseListed {
  View<const double> target_xy;
  Index count;
  View<const std::int32_t> indices;
  int k;
  Samples samples;
  Covariance covariance;
  Estimates out;

  FASTCHAN_FIELDS(MmseListed, target_xy, count, indices, k, samples, covariance, out)
  void check(Needs& needs) const {
    needs.that(k >= 1, "k >= 1");
    needs.length(target_xy, 2 * count);
    needs.length(indices, count * k);
    out.hold(needs, count);
  }
};

// Estimates `cells` (flat indices) from the at most k samples within `window` cells of each.
struct MmseWindow {
  View<const double> values;
  Grid grid;
  View<const Index> cells;
  Index count;
  Index window;
  int k;
  Covariance covariance;
  Estimates out;

  FASTCHAN_FIELDS(MmseWindow, values, grid, cells, count, window, k, covariance, out)
  void check(Needs& needs) const {
    needs.that(k >= 1, "k >= 1");
    needs.length(values, grid.height * grid.width);
    needs.length(cells, count);
    out.hold(needs, values.size);
  }
};

// Solves one dense MMSE system a tile. `values` and `weights` are [tile, side, side], with NaN and 0 where
// empty; `covariances` is [tile, period, period], indexed by offsets from its middle entry.
// No tile holds more than `most` samples.
struct SolveTiles {
  View<const float> values;
  View<const float> covariances;
  Index count;
  int side, period, most;
  View<float> weights;

  FASTCHAN_FIELDS(SolveTiles, values, covariances, count, side, period, most, weights)
  void check(Needs& needs) const {
    needs.that(period >= 2 * side, "period >= 2 * side");
    needs.length(values, count * side * side);
    needs.length(covariances, count * period * period);
    needs.length(weights, values.size);
  }
};

// Exponential terms shared by all samples, by those of one server and by those of one pass, and white noise.
struct PassCovariance {
  double variance, distance, server_variance, server_distance, pass_variance, pass_distance, noise_variance;

  FASTCHAN_FIELDS(PassCovariance, variance, distance, server_variance, server_distance, pass_variance, pass_distance,
                  noise_variance)
};

// A row of `samples` is x, y, residual, pass, server (-1: no id), a factor on its pass's error and its noise, a
// further one on the noise's variance, and its vote. `indices` is [target, k], nearest first; -1 pads a short list.
// A target is on a new pass with the server left to the vote, unless `own_rows` says which sample it is.
// `out` is [4, target]: mean, variance, the nearest samples' chi-square less their number, and the likeliest server.
struct PassMmse {
  View<const double> target_xy;
  Optional<const Index> own_rows;
  Index count;
  View<const std::int32_t> indices;
  int k;
  View<const double> samples;
  PassCovariance covariance;
  double vote_distance;
  View<double> out;

  FASTCHAN_FIELDS(PassMmse, target_xy, own_rows, count, indices, k, samples, covariance, vote_distance, out)
  void check(Needs& needs) const {
    needs.length(target_xy, 2 * count);
    needs.length(own_rows, count);
    needs.length(indices, count * k);
    needs.length(samples, round_up(samples.size, 8));
    needs.length(out, 4 * count);
  }
};

// out [row, column] = exp(-distance) between `rows` [row, 3] and `columns` [3, column], which are padded to kPadding.
struct Correlate {
  View<const double> rows, columns;
  Index count, width;
  View<float> out;

  FASTCHAN_FIELDS(Correlate, rows, columns, count, width, out)
  void check(Needs& needs) const {
    needs.length(rows, 3 * count);
    needs.length(columns, 3 * round_up(width, kPadding));
    needs.length(out, count * width);
  }
};

}  // namespace fastchan
