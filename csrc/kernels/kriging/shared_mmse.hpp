// MMSE for a packet of cells so close together that most of their neighbours are common to all. Those are
// factorised once, with the lanes running over samples; each target is then left with a small system of the rest.
#pragma once

#include "kernels/kriging/neighborhood.hpp"
#include "kernels/spatial/search.hpp"

namespace fastchan::FASTCHAN_LEVEL {

#if FASTCHAN_LANES > 1

// With this much noise no pivot comes near float32's rounding, so none has to be dropped.
constexpr double kLeastSharedNoise = 4e-5;

// The neighbours of any lane: first the `common` ones, then the `others`, each with the lanes that want it.
struct PacketNeighbors {
  Slice<std::int32_t> rows, other_rows, wanted;
  int common = 0, others = 0;

  // False if too few are common for sharing to pay.
  FASTCHAN_INLINE bool collect(const Candidates& candidates, Doubles worst, int k) {
    constexpr unsigned kAll = (1U << kLanes) - 1;
    if (candidates.count > candidates.room) return false;
    for (int i = 0; i < candidates.count; ++i) {
      const unsigned lanes = kAll & ~lanes_less(worst, candidates.keys[i]);
      rows[common] = other_rows[others] = static_cast<std::int32_t>(key_index(candidates.keys[i], 0));
      wanted[others] = static_cast<std::int32_t>(lanes);
      common += lanes == kAll ? 1 : 0;
      others += lanes != kAll && lanes != 0 ? 1 : 0;
      if (others >= k) return false;
    }
    for (int i = 0; i < others; ++i) rows[common + i] = other_rows[i];
    return common > 0;
  }
};

// The samples but the anchor, kLanes to a vector; the last vector holds the targets instead.
struct SharedSystem {
  int size, common, vectors;
  Slice<Floats> x, y, residual, noise, from_anchor, columns;
  Floats target_variance{};

  // In vectors, for fewer than 2k samples.
  FASTCHAN_INLINE static Index room(int k) { return (2 * k + kBlock + 5) * (ceil_div(2 * k, kLanes) + 1); }

  FASTCHAN_INLINE SharedSystem(Scratch& scratch, int k, const PacketNeighbors& found)
      : size(found.common + found.others - 1),
        common(found.common - 1),
        vectors(static_cast<int>(ceil_div(size, kLanes)) + 1),
        x(scratch.take<Floats>(vectors)),
        y(scratch.take<Floats>(vectors)),
        residual(scratch.take<Floats>(vectors)),
        noise(scratch.take<Floats>(vectors)),
        from_anchor(scratch.take<Floats>(vectors)),
        columns(scratch.take<Floats>((2 * k + kBlock) * Index{vectors})) {
    for (int v = 0; v < vectors; ++v) x[v] = y[v] = residual[v] = noise[v] = Floats{};
  }

  FASTCHAN_INLINE Slice<Floats> column(int j) const { return columns + Index{j} * vectors; }
  FASTCHAN_INLINE static int lane_of(unsigned i) { return static_cast<int>(i % kLanes); }
  FASTCHAN_INLINE static float at(Slice<Floats> values, unsigned i) { return get(values[i / kLanes], lane_of(i)); }
  FASTCHAN_INLINE static void put(Slice<Floats> values, unsigned i, double value) {
    set(values[i / kLanes], lane_of(i), static_cast<float>(value));
  }

  // Column j becomes the factor's, and is taken out of the residuals and of the later columns before `end`.
  FASTCHAN_INLINE void eliminate(int j, int end) {
    const Slice<Floats> own = column(j);
    const float inverse = 1 / __builtin_sqrtf(at(own, j) + at(noise, j)), solved = at(residual, j) * inverse;
    for (int v = j / kLanes; v < vectors; ++v) residual[v] -= (own[v] *= inverse) * solved;
    target_variance -= own[vectors - 1] * own[vectors - 1];
    for (int later = j + 1; later < end; ++later) {
      const float factor = at(own, later);
      for (int v = j / kLanes; v < vectors; ++v) column(later)[v] -= own[v] * factor;
    }
  }

  // Conditions everything on the anchor, as `fill_covariance` does, and then on the common samples.
  template <bool kTwoTerms>
  FASTCHAN_INLINE void condition(const Covariance& model, float anchor_noise, float anchor_residual) {
    const Variogram<kTwoTerms> variogram(model);
    const Floats trust = splat(1 / (1 + anchor_noise));
    for (int v = 0; v < vectors; ++v) {
      from_anchor[v] = variogram(x[v], y[v]);
      residual[v] -= GivenAnchor(trust, splat(anchor_noise), from_anchor[v]).slope * anchor_residual;
    }
    target_variance = GivenAnchor(trust, splat(anchor_noise), from_anchor[vectors - 1])(from_anchor[vectors - 1]);
    for (int first = 0; first < size; first += kBlock) {
      for (int v = first / kLanes; v < vectors; ++v) {
        const GivenAnchor given(trust, splat(anchor_noise), from_anchor[v]);
        Floats block[kBlock];
        FASTCHAN_UNROLL
        for (int c = 0; c < kBlock; ++c) {
          const int j = first + c;
          block[c] = given(splat(at(from_anchor, j))) - variogram(x[v] - at(x, j), y[v] - at(y, j));
        }
        for (int p = 0; p < lesser(first, common); ++p) {
          const Slice<Floats> earlier = column(p);
          FASTCHAN_UNROLL
          for (int c = 0; c < kBlock; ++c) block[c] -= earlier[v] * at(earlier, first + c);
        }
        FASTCHAN_UNROLL
        for (int c = 0; c < kBlock; ++c) column(first + c)[v] = block[c];
      }
      for (int j = first; j < lesser(first + kBlock, common); ++j) eliminate(j, first + kBlock);
    }
  }

  // Each lane's system of the other samples, with its target last. Those that it does not want are ignored.
  FASTCHAN_INLINE void leave(const Neighborhood& near, Slice<std::int32_t> wanted) const {
    const int others = size - common;
    const Ints lane_bits = (Ints{} + 1) << lane_numbers();
    for (int i = 0; i < near.order; ++i) {
      const int first = i / kBlock * kBlock;
      const Slice<Floats> row = near.matrix.panel(first) + (i - first);
      const auto fill = [&](int from, int end, auto entry) {
        for (int j = from; j < end; ++j) row[Index{j} * kBlock] = entry(j);
      };
      const bool is_sample = i < others, is_target = i + 1 == near.order;
      if (is_sample) fill(0, i + 1, [&](int j) { return splat(at(column(common + j), common + i)); });
      if (is_target) fill(0, others, [&](int j) { return column(common + j)[vectors - 1]; });
      fill(is_sample ? i + 1 : (is_target ? others : 0), first + kBlock, [](int /*j*/) { return Floats{}; });
      Floats& diagonal = row[Index{i} * kBlock];
      if (is_sample) diagonal += (lane_bits & wanted[i]) != 0 ? splat(at(noise, common + i)) : splat(kIgnored);
      if (is_target) diagonal = target_variance;
      near.residual[i + 1] = is_sample ? splat(at(residual, common + i)) : residual[vectors - 1];
    }
  }
};

// Targets that can share meet about 2.5k candidates, and a few leaves more if k is small.
FASTCHAN_INLINE int candidates_room(int k) { return 4 * k + 2 * kLeafSize; }

FASTCHAN_INLINE Index shared_bytes(int k) {
  return SharedSystem::room(k) * Index{sizeof(Floats)} + 4 * Index{k + 1} * Index{sizeof(std::int32_t)} +
         candidates_room(k) * Index{sizeof(Doubles)};
}

// False, with nothing written, if the targets share too little. `near` has room for k samples.
FASTCHAN_INLINE bool estimate_shared(const MmseSearch& job, const Packet& packet, const Candidates& candidates,
                                     Doubles worst, Neighborhood near, Scratch scratch) {
  Scratch lists = scratch;
  lists.take<Floats>(SharedSystem::room(job.k));
  const Index most = job.k + 1;
  PacketNeighbors found{lists.take<std::int32_t>(2 * most), lists.take<std::int32_t>(most),
                        lists.take<std::int32_t>(most)};
  if (!found.collect(candidates, worst, job.k)) return false;
  SharedSystem system(scratch, job.k, found);
  const Samples& samples = job.samples;
  const Index anchor = found.rows[0];
  const double x = samples.xy[2 * anchor], y = samples.xy[2 * anchor + 1];
  for (int i = 0; i < system.size; ++i) {
    const Index row = found.rows[i + 1];
    const double noise = noise_of(samples, job.covariance, row);
    if (noise < kLeastSharedNoise) return false;
    SharedSystem::put(system.x, i, samples.xy[2 * row] - x);
    SharedSystem::put(system.y, i, samples.xy[2 * row + 1] - y);
    SharedSystem::put(system.residual, i, samples.values[row]);
    SharedSystem::put(system.noise, i, noise);
  }
  system.x[system.vectors - 1] = to_floats(packet.x - x);
  system.y[system.vectors - 1] = to_floats(packet.y - y);
  const auto noise = static_cast<float>(noise_of(samples, job.covariance, anchor));
  if (job.covariance.second_share > 0) {
    system.condition<true>(job.covariance, noise, static_cast<float>(samples.values[anchor]));
  } else {
    system.condition<false>(job.covariance, noise, static_cast<float>(samples.values[anchor]));
  }
  near.matrix.order = near.order = static_cast<int>(round_up(found.others + 1, kBlock));
  system.leave(near, found.wanted);
  solve(near, job.covariance, packet.slot, job.out);
  return true;
}

#else

// A thread has one target, and nothing to share.
FASTCHAN_INLINE int candidates_room(int /*k*/) { return 0; }
FASTCHAN_INLINE Index shared_bytes(int /*k*/) { return 0; }
template <class... Arguments>
FASTCHAN_INLINE bool estimate_shared(const Arguments&... /*unused*/) {
  return false;
}

#endif

}  // namespace fastchan::FASTCHAN_LEVEL
