// The MMSE system of a target and its neighbours, one target a lane, and its solution.
#pragma once

#include "core/elementary.hpp"
#include "jobs/kriging.hpp"
#include "kernels/kriging/cholesky.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// Noise this large makes a sample count for nothing; it pads short neighbourhoods.
constexpr float kIgnored = 1e15F;

// One minus the correlation of the shadowing at two points.
template <bool kTwoTerms>
struct Variogram {
  float rate, second_rate, second_share;

  FASTCHAN_INLINE explicit Variogram(const Covariance& model)
      : rate(static_cast<float>(1.4426950408889634 / model.distance)),
        second_rate(static_cast<float>(1.4426950408889634 / model.second_distance)),
        second_share(static_cast<float>(model.second_share)) {}

  FASTCHAN_INLINE Floats operator()(Floats dx, Floats dy) const {
    const Floats distance = root(dx * dx + dy * dy);
    const Floats first = one_minus_exp2(distance * rate);
    if constexpr (kTwoTerms) {
      return first + second_share * (one_minus_exp2(distance * second_rate) - first);
    } else {
      return first;
    }
  }
};

// Entry 0 is the anchor, from which positions are measured; the target is entry `order`.
struct Neighborhood {
  int order;
  Slice<Floats> x, y, residual, noise, from_anchor;
  Triangle matrix;

  FASTCHAN_INLINE static Plan plan(Index items, int k) {
    const Index order = round_up(k, kBlock);
    return {items, (5 * (order + 1) + Triangle::size(order)) * Index{sizeof(Floats)},
            200 + order * order * (order + 100) / 50};
  }

  FASTCHAN_INLINE Neighborhood(Scratch& scratch, int k)
      : order(static_cast<int>(round_up(k, kBlock))),
        x(scratch.take<Floats>(order + 1)),
        y(scratch.take<Floats>(order + 1)),
        residual(scratch.take<Floats>(order + 1)),
        noise(scratch.take<Floats>(order + 1)),
        from_anchor(scratch.take<Floats>(order + 1)),
        matrix{scratch.take<Floats>(Triangle::size(order)), order} {
    for (int i = 0; i <= order; ++i) {
      x[i] = y[i] = residual[i] = Floats{};
      noise[i] = splat(i < order ? kIgnored : 0);
    }
  }

  FASTCHAN_INLINE void put(int i, int lane, double dx, double dy, double value, double noise_share) const {
    set(x[i], lane, static_cast<float>(dx));
    set(y[i], lane, static_cast<float>(dy));
    set(residual[i], lane, static_cast<float>(value));
    set(noise[i], lane, static_cast<float>(noise_share));
  }

  // Drops padding that no lane uses.
  FASTCHAN_INLINE void shrink(int used) {
    const auto smaller = static_cast<int>(round_up(greater(used, 1), kBlock));
    x[smaller] = x[order];
    y[smaller] = y[order];
    noise[smaller] = Floats{};
    matrix.order = order = smaller;
  }
};

// A point's covariance with others given the anchor, before the variogram between the two is subtracted. This closed
// form avoids subtracting correlations near 1, which float32 cannot afford on dense routes.
struct GivenAnchor {
  Floats base, slope;

  GivenAnchor() = default;
  FASTCHAN_INLINE GivenAnchor(Floats trust, Floats anchor_noise, Floats from_anchor)
      : base(trust * (anchor_noise + from_anchor)), slope(trust * (1.0F - from_anchor)) {}

  FASTCHAN_INLINE Floats operator()(Floats other_from_anchor) const { return base + slope * other_from_anchor; }
};

// The covariance of entries 1..order given the anchor.
template <bool kTwoTerms>
FASTCHAN_INLINE void fill_covariance(const Neighborhood& near, const Covariance& model, Floats trust) {
  const Variogram<kTwoTerms> variogram(model);
  for (int i = 1; i <= near.order; ++i) near.from_anchor[i] = variogram(near.x[i], near.y[i]);
  for (int row = 0; row < near.order; row += kBlock) {
    const Slice<Floats> panel = near.matrix.panel(row);
    GivenAnchor given[kBlock];
    Floats x[kBlock], y[kBlock];
    FASTCHAN_UNROLL
    for (int r = 0; r < kBlock; ++r) {
      given[r] = {trust, near.noise[0], near.from_anchor[row + r + 1]};
      x[r] = near.x[row + r + 1];
      y[r] = near.y[row + r + 1];
    }
    for (int j = 0; j < row; ++j) {
      const Floats other_x = near.x[j + 1], other_y = near.y[j + 1], other = near.from_anchor[j + 1];
      FASTCHAN_UNROLL
      for (int r = 0; r < kBlock; ++r) {
        panel[j * kBlock + r] = given[r](other) - variogram(x[r] - other_x, y[r] - other_y);
      }
    }
    FASTCHAN_UNROLL
    for (int c = 0; c < kBlock; ++c) {
      const int j = row + c;
      FASTCHAN_UNROLL
      for (int r = 0; r < kBlock; ++r) {
        const Floats shared = given[r](near.from_anchor[j + 1]);
        if (r < c) panel[j * kBlock + r] = Floats{};
        if (r == c) panel[j * kBlock + r] = shared + near.noise[j + 1];
        if (r > c) panel[j * kBlock + r] = shared - variogram(x[r] - x[c], y[r] - y[c]);
      }
      near.residual[j + 1] -= given[c].slope * near.residual[0];
    }
  }
}

// With the target as the last row, the last pivot is its variance and the forward solve leaves minus its
// mean.
FASTCHAN_INLINE void solve(const Neighborhood& near, const Covariance& model, const Index* slots,
                           const Estimates& out) {
  const Floats share = greater(factorize(near.matrix), Floats{}) + static_cast<float>(model.noise);
  const Floats spread = root(share * static_cast<float>(model.variance));
  const Floats mean = -solve_forward(near.matrix, near.residual + 1);
  for (int lane = 0; lane < kLanes; ++lane) {
    out.mean[slots[lane]] = get(mean, lane);
    out.std[slots[lane]] = get(spread, lane);
  }
}

FASTCHAN_INLINE void estimate(const Neighborhood& near, const Covariance& model, const Index* slots,
                              const Estimates& out) {
  const Floats trust = 1.0F / (1.0F + near.noise[0]);
  if (model.second_share > 0) {
    fill_covariance<true>(near, model, trust);
  } else {
    fill_covariance<false>(near, model, trust);
  }
  solve(near, model, slots, out);
}

FASTCHAN_INLINE double noise_of(const Samples& samples, const Covariance& model, Index row) {
  return samples.weights.given() ? model.noise / samples.weights[row] : model.noise;
}

}  // namespace fastchan::FASTCHAN_LEVEL
