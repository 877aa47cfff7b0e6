// KNN on a well-filled grid without a tree: adjacent cells scan the same offsets in order of distance.
#pragma once

#include "core/atomic.hpp"
#include "core/jobs.hpp"
#include "core/scratch.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// Cells of a row that one item takes.
constexpr Index kStretch = kLanes == 1 ? 1 : 1024;

inline Plan plan(const FrameGrid& job) {
  return {(job.height + 2 * job.margin) * ceil_div(job.stride, kStretch), 0, lesser(job.stride, kStretch) / 3};
}

FASTCHAN_INLINE void run(const FrameGrid& job, Index item, Scratch /*unused*/) {
  const Index across = ceil_div(job.stride, kStretch), row = item / across - job.margin;
  const Index begin = item % across * kStretch, end = lesser(begin + kStretch, job.stride);
  float* framed = job.framed + (row + job.margin) * job.stride;
  for (Index i = begin; i < end; ++i) framed[i] = bit_cast<float>(0x7fc00000U);
  if (row < 0 || row >= job.height) return;

  const double* values = job.values + row * job.width;
  const double center = job.center, limit = job.limit;
  const Index margin = job.margin, last = lesser(end - margin, job.width);
  Index bad = 0;
  for (Index i = greater(begin - margin, Index{0}); i < last; ++i) {
    framed[i + margin] = static_cast<float>(values[i] - center);
    bad += __builtin_fabs(values[i]) > limit ? 1 : 0;
  }
  if (bad != 0) atomic_add(job.bad, bad);
}

inline Plan plan(const KnnScan& job) {
  return {job.height * ceil_div(job.width, kStretch), 0, lesser(job.width, kStretch) * (2 + job.k) * 3 / kLanes};
}

// Offsets are visited in batches of this size between tests for being done.
constexpr int kScanBatch = 4;
// Independent vectors of cells in flight, to hide the latency of each one's running count.
constexpr int kScanVectors = kLanes == 1 ? 1 : 2;

// The estimate for the kScanVectors vectors of cells at `cells`; NaN where fewer than k samples are in reach.
FASTCHAN_INLINE void scan(const KnnScan& job, const float* cells, Index count, Floats* mean) {
  const auto k = static_cast<float>(job.k);
  const Floats zero{};
  Floats needed[kScanVectors], sum[kScanVectors] = {}, total[kScanVectors] = {};
  FASTCHAN_UNROLL
  for (int v = 0; v < kScanVectors; ++v) {
    const auto own = load<Floats>(cells + Index{v} * kLanes);
    const Ints position = lane_numbers() + v * kLanes;
    needed[v] = own == own || position >= static_cast<std::int32_t>(count) ? zero : splat(k);
  }
  for (Index first = 0; first < job.num_offsets; first += kScanBatch) {
    FASTCHAN_UNROLL
    for (int i = 0; i < kScanBatch; ++i) {
      const float* neighbors = cells + job.offsets[first + i];
      const float weight = job.weights[first + i];
      FASTCHAN_UNROLL
      for (int v = 0; v < kScanVectors; ++v) {
        const auto value = load<Floats>(neighbors + Index{v} * kLanes);
        const Floats taken = value == value ? lesser(needed[v], splat(1)) : zero;
        sum[v] += taken * weight * (value == value ? value : zero);
        total[v] += taken * weight;
        needed[v] -= taken;
      }
    }
    const Floats most = greater(needed[0], needed[kScanVectors - 1]);
    if (lanes_less(zero, most) == 0) break;
    // Far from any sample the tree is quicker than the rest of the scan.
    if (first == job.num_offsets / (4 * Index{kScanBatch}) * kScanBatch &&
        lanes_less(zero, total[0] + total[kScanVectors - 1]) == 0) {
      break;
    }
  }
  FASTCHAN_UNROLL
  for (int v = 0; v < kScanVectors; ++v) {
    mean[v] = needed[v] > zero ? splat(bit_cast<float>(0x7fc00000U)) : sum[v] / total[v];
  }
}

FASTCHAN_INLINE void run(const KnnScan& job, Index item, Scratch /*unused*/) {
  constexpr Index kCells = Index{kScanVectors} * kLanes;
  const Index across = ceil_div(job.width, kStretch), row = item / across;
  const Index begin = item % across * kStretch, count = lesser(kStretch, job.width - begin);
  const float* framed = job.framed + (row + job.margin) * job.stride + job.margin + begin;
  float means[kStretch];
  for (Index i = 0; i < count; i += kCells) {
    Floats mean[kScanVectors];
    scan(job, framed + i, count - i, mean);
    for (int v = 0; v < kScanVectors; ++v) store(means + i + Index{v} * kLanes, mean[v]);
  }
  const double* __restrict__ values = job.values + row * job.width + begin;
  double* __restrict__ out = job.out + row * job.width + begin;
  const double center = job.center;
  Index unfinished = 0;
  for (Index i = 0; i < count; ++i) {
    const double estimate = means[i] + center, own = values[i];
    out[i] = own <= kInfinity ? own : estimate;
    unfinished += out[i] <= kInfinity ? 0 : 1;
  }
  if (unfinished != 0) atomic_add(job.unfinished, unfinished);
}

}  // namespace fastchan::FASTCHAN_LEVEL
