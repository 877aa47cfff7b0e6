// The level on a new pass, from samples that share errors within a pass and within a serving cell. One target a lane.
// maps/kriging/pass_mmse.py gives the model.
#pragma once

#include "core/elementary.hpp"
#include "kernels/kriging/mmse.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr float kNoLabel = -2;  // matches no sample's pass or server
constexpr int kMisfitSamples = 16;

// The samples around each lane's target, which is the origin and the last entry.
struct PassNeighborhood {
  static constexpr int kColumns = 9;
  int order;
  Slice<Floats> x, y, residual, pass, server, scale, noise, vote, chance;
  Triangle matrix;

  FASTCHAN_INLINE PassNeighborhood(Scratch& scratch, int k)
      : order(static_cast<int>(round_up(k + 1, kBlock))),
        x(scratch.take<Floats>(order)),
        y(scratch.take<Floats>(order)),
        residual(scratch.take<Floats>(order)),
        pass(scratch.take<Floats>(order)),
        server(scratch.take<Floats>(order)),
        scale(scratch.take<Floats>(order)),
        noise(scratch.take<Floats>(order)),
        vote(scratch.take<Floats>(order)),
        chance(scratch.take<Floats>(order)),
        matrix{scratch.take<Floats>(Triangle::size(order)), order} {
    for (int i = 0; i < order; ++i) {
      x[i] = y[i] = residual[i] = vote[i] = Floats{};
      pass[i] = server[i] = splat(kNoLabel);
      scale[i] = splat(1);
      noise[i] = splat(i + 1 < order ? kIgnored : 1);
    }
  }
};

// Sets each sample's `chance` to its server's share of the votes.
FASTCHAN_INLINE void count_votes(const PassNeighborhood& near, int k) {
  Floats total{};
  for (int i = 0; i < k; ++i) total += near.vote[i];
  for (int i = 0; i < k; ++i) {
    Floats sum{};
    for (int j = 0; j < k; ++j) sum += near.server[j] == near.server[i] ? near.vote[j] : Floats{};
    near.chance[i] = sum / total;
  }
}

// Near samples vote for their server. Returns the likeliest that has an id, or -1.
FASTCHAN_INLINE Floats choose_server(const PassNeighborhood& near, int k, float vote_distance) {
  const Floats nearest = root(near.x[0] * near.x[0] + near.y[0] * near.y[0]);
  const Floats rate = 1.0F / (vote_distance + 0.25F * nearest);
  for (int i = 0; i < k; ++i) {
    const Floats further = greater(root(near.x[i] * near.x[i] + near.y[i] * near.y[i]) - nearest, Floats{});
    near.vote[i] *= decay(further * rate);
  }
  count_votes(near, k);
  Floats best = splat(-1), most = splat(1e-3F);
  for (int i = 0; i < k; ++i) {
    const Floats named = near.server[i] >= 0.0F ? near.chance[i] : Floats{};
    best = named > most ? near.server[i] : best;
    most = greater(most, named);
  }
  // A server that few passes had is a fluke more often than its share says: chances go as the share^1.5.
  for (int i = 0; i < k; ++i) near.vote[i] *= root(near.chance[i]);
  count_votes(near, k);
  return best;
}

FASTCHAN_INLINE void fill_covariance(const PassNeighborhood& near, const PassCovariance& model) {
  const auto rate = [](double distance) { return static_cast<float>(1.4426950408889634 / distance); };
  const float field_rate = rate(model.distance), server_rate = rate(model.server_distance),
              pass_rate = rate(model.pass_distance);
  const auto field = static_cast<float>(model.variance), server = static_cast<float>(model.server_variance),
             pass = static_cast<float>(model.pass_variance), noise = static_cast<float>(model.noise_variance);
  for (int i = 0; i < near.order; ++i) {
    const int first = i / kBlock * kBlock;
    const Slice<Floats> row = near.matrix.panel(first) + (i - first);
    const bool is_target = i + 1 == near.order;
    const Floats x = near.x[i], y = near.y[i], own_server = near.server[i], own_pass = near.pass[i],
                 pass_scale = pass * near.scale[i];
    for (Index j = 0; j < i; ++j) {
      const Floats dx = x - near.x[j], dy = y - near.y[j], distance = root(dx * dx + dy * dy);
      const Floats of_server =
          is_target ? server * near.chance[j] : (own_server == near.server[j] ? splat(server) : Floats{});
      const Floats of_pass = own_pass == near.pass[j] ? pass_scale * near.scale[j] : Floats{};
      row[j * kBlock] = field * halvings(distance * field_rate) + of_server * halvings(distance * server_rate) +
                        of_pass * halvings(distance * pass_rate);
    }
    row[Index{i} * kBlock] = field + server + near.scale[i] * near.scale[i] * (pass + noise * near.noise[i]);
    for (Index j = i + 1; j < first + kBlock; ++j) row[j * kBlock] = Floats{};
  }
}

inline Plan plan(const PassMmse& job) {
  const Index order = round_up(job.k + 1, kBlock);
  return {ceil_div(job.count, kLanes),
          (PassNeighborhood::kColumns * order + Triangle::size(order)) * Index{sizeof(Floats)}, 8 * order * order};
}

FASTCHAN_INLINE void run(const PassMmse& job, Index item, Scratch scratch) {
  const Packet packet = load_packet({{job.target_xy}, {}, job.count, {}}, item);
  const PassNeighborhood near(scratch, job.k);
  const int last = near.order - 1;
  Floats counted{};
  for (int lane = 0; lane < kLanes; ++lane) {
    const Index slot = packet.slot[lane];
    int used = 0;
    for (; used < job.k && job.indices[slot * job.k + used] >= 0; ++used) {
      Pointer<const double> sample = job.samples + 8 * Index{job.indices[slot * job.k + used]};
      set(near.x[used], lane, static_cast<float>(sample[0] - get(packet.x, lane)));
      set(near.y[used], lane, static_cast<float>(sample[1] - get(packet.y, lane)));
      set(near.residual[used], lane, static_cast<float>(sample[2]));
      set(near.pass[used], lane, static_cast<float>(sample[3]));
      set(near.server[used], lane, static_cast<float>(sample[4]));
      set(near.scale[used], lane, static_cast<float>(sample[5]));
      set(near.noise[used], lane, static_cast<float>(sample[6]));
      set(near.vote[used], lane, static_cast<float>(sample[7]));
    }
    set(counted, lane, static_cast<float>(lesser(used, kMisfitSamples)));
    if (job.own_rows.given()) {
      Pointer<const double> own = job.samples + 8 * job.own_rows[slot];
      set(near.pass[last], lane, static_cast<float>(own[3]));
      set(near.server[last], lane, static_cast<float>(own[4]));
      set(near.scale[last], lane, static_cast<float>(own[5]));
      set(near.noise[last], lane, static_cast<float>(own[6]));
    }
  }
  Floats server = near.server[last];
  for (int i = 0; i < last; ++i) near.chance[i] = near.server[i] == server ? splat(1) : Floats{};
  if (!job.own_rows.given()) server = choose_server(near, job.k, static_cast<float>(job.vote_distance));

  fill_covariance(near, job.covariance);
  const Floats variance = greater(factorize(near.matrix), Floats{});
  const Floats mean = -solve_forward(near.matrix, near.residual);
  Floats misfit{};
  for (int i = 0; i < lesser(job.k, kMisfitSamples); ++i) misfit += near.residual[i] * near.residual[i];
  for (int lane = 0; lane < kLanes; ++lane) {
    Pointer<double> out = job.out + packet.slot[lane];
    out[0] = get(mean, lane);
    out[job.count] = get(variance, lane);
    out[2 * job.count] = get(misfit, lane) - get(counted, lane);
    out[3 * job.count] = get(server, lane);
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
