// The rays of a CDL or a drop (TR 38.901 7.5, steps 8 to 10) as two arrays see them, one cluster a lane.
#pragma once

#include "kernels/phy/fading.hpp"
#include "kernels/phy/random_field.hpp"

namespace fastchan::FASTCHAN_LEVEL {

FASTCHAN_INLINE Pointer<float> values_of(const Rays& rays, Index set, Index ray, Index first_tap) {
  return rays.values + (set * rays.num_rays + ray) * rays.num_values() * rays.tap_stride + first_tap;
}

FASTCHAN_INLINE Pointer<double> cosines_of(const Rays& rays, Index set, Index ray, Index first_tap) {
  return rays.cosines + (set * rays.num_rays + ray) * rays.tap_stride + first_tap;
}

constexpr int kShuffles = 3;  // against the azimuths at the base station: its zeniths, and both angles at the user

inline Plan plan(const DrawRays& job) {
  return {job.draws.count * ceil_div(job.rays.num_taps, kLanes), kShuffles * kRaysPerCluster * Index{sizeof(Words)},
          2500 + 100 * kLanes};
}

// A ray's place among distinct random keys of 31 bits, which makes a uniform permutation without branches.
FASTCHAN_INLINE Words rank_of(Slice<Words> keys, int ray) {
  const auto own = bit_cast<Ints>(keys[ray]);
  Words rank{};
  FASTCHAN_UNROLL
  for (int other = 0; other < kRaysPerCluster; ++other) rank = bit_cast<Ints>(keys[other]) < own ? rank + 1 : rank;
  return rank;
}

// Of the three sub-clusters of Table 7.5-5, whose rays a drop's offsets list together.
FASTCHAN_INLINE std::uint32_t part_of(int ray) { return ray < 10 ? 1 : (ray < 16 ? 2 : 3); }

template <class T>
struct Vector3 {
  T x, y, z;
};

FASTCHAN_INLINE Vector3<double> travel_of(const DrawRays& job, Index row) {
  if (job.travel.data.given()) return {at(job.travel, row)[0], at(job.travel, row)[1], at(job.travel, row)[2]};
  const ExactPhasor heading(Doubles(drawn_angle(job.draws.key, job.draws.first_slot + row, 1)));
  return {get(heading.cosine, 0), get(heading.sine, 0), 0};
}

// An array's axes in the global frame (7.1-2 and 7.1-4), and its elements' slants.
struct Mounting {
  Vector3<float> x, y, z;
  float slant_re[2], slant_im[2];
};

FASTCHAN_INLINE Mounting mounting_of(const Panel& panel, Index row) {
  float c[5], s[5];
  FASTCHAN_UNROLL
  for (int i = 0; i < 5; ++i) {
    const Complex turn =
        phasor(splat(i < 3 ? static_cast<float>(at(panel.orientations, row)[i]) : panel.slants[i - 3]));
    c[i] = get(turn.re, 0);
    s[i] = get(turn.im, 0);
  }
  return {{c[0] * c[1], s[0] * c[1], -s[1]},
          {c[0] * s[1] * s[2] - s[0] * c[2], s[0] * s[1] * s[2] + c[0] * c[2], c[1] * s[2]},
          {c[0] * s[1] * c[2] + s[0] * s[2], s[0] * s[1] * c[2] - c[0] * s[2], c[1] * c[2]},
          {c[3], c[4]},
          {s[3], s[4]}};
}

// A direction's y and z in an array's frame, and each slant's field: along the zenith (re) and the azimuth (im).
struct Sighting {
  Floats y, z;
  Complex fields[2];
};

// Polarisation model 2 of 7.3.2, and the element of Table 7.3-1.
FASTCHAN_INLINE Sighting sighting(const Mounting& array, bool is_directional, Complex azimuth, Complex zenith) {
  const auto level = [&](const Vector3<float>& axis) { return azimuth.re * axis.x + azimuth.im * axis.y; };
  const auto along = [&](const Vector3<float>& axis) { return zenith.im * level(axis) + zenith.re * axis.z; };
  const Floats y = along(array.y), z = along(array.z);
  // The array's downward axis across the ray, which is the sine of its own zenith times exp(j psi).
  const Complex down{zenith.im * array.z.z - zenith.re * level(array.z) + 1e-15F,
                     azimuth.im * array.z.x - azimuth.re * array.z.y};
  const Floats sine = root(power_of(down));
  Floats gain = splat(1);
  if (is_directional) {
    const Floats across = turns_off_axis(along(array.x), y), above = turns_off_axis(sine, z);
    constexpr float kDbPerSquareTurn = 12 * (360.0F / 65) * (360.0F / 65);
    gain = from_db(0.5F * (8 - lesser((across * across + above * above) * kDbPerSquareTurn, splat(30))));
  }
  const Complex turn = down * (gain / sine);
  return {y,
          z,
          {turn * Complex{splat(array.slant_re[0]), splat(array.slant_im[0])},
           turn * Complex{splat(array.slant_re[1]), splat(array.slant_im[1])}}};
}

// The draws of a vector of taps. In a drop they go by cluster, and not by its place in the order of delay.
struct RayDraws {
  Block first;
  Words parts{};
  std::uint32_t step = 0;

  FASTCHAN_INLINE RayDraws(const DrawRays& job, Index item, Index first_tap) {
    const Anchors& anchors = job.anchors;
    first = counters(Purpose::kRays, job.draws.first_slot + row_of(job.draws, item), 0, first_tap);
    if (!anchors.given()) return;
    const auto sources = load<Words>(anchors.sources + item * kAnchorTaps + first_tap);
    first = counters(Purpose::kRays, anchors.worlds[item], Index{anchors.series[item]} << 8, 0);
    first.word[0] = sources & 255U;
    parts = sources >> 8;
    step = static_cast<std::uint32_t>(anchors.steps[item]) << 8;
  }
  FASTCHAN_INLINE Block counter(int row, std::uint32_t offset = 0) const {
    return {{first.word[0] + offset, first.word[1] + static_cast<std::uint32_t>(row), first.word[2], first.word[3]}};
  }
};

// [field at the user, field at the base station], zenith first.
struct Coupling {
  Complex terms[2][2];
};

// The phase in turns at `place`, in wavelengths, of a wave from one of 256 nearly even directions. It is not the ray's
// own direction, which changes from place to place and would turn the phase the faster the further out it is.
FASTCHAN_INLINE Floats carrier_phase(Words direction, Pointer<const double> place) {
  const Floats u = to_floats(bit_cast<Ints>(direction & 127U)) * (1.0F / 64) - 63.5F / 64;
  const Doubles along = to_doubles(u), tangent = along * (0.785 + 0.215 * along * along), square = tangent * tangent;
  const Floats turns = to_floats(part_turn(((1.0 - square) * place[0] + tangent * (2 * place[1])) / (1.0 + square)));
  return (direction & 128U) == 0 ? turns : -turns;
}

FASTCHAN_INLINE Coupling scattered_coupling(const DrawRays& job, Index item, const RayDraws& draws, int ray,
                                            Floats amplitude) {
  // New phases at each anchor make its rays add in power to those of the last.
  Block random[2] = {draws.counter(2 * ray + 1, draws.step), draws.counter(64 + ray)};
  Floats xpr_db = splat(static_cast<float>(job.xpr_db));
  Words drift{};
  if (job.anchors.given()) {
    // One wave makes a field of a ray's XPR, and another, at the carrier, of its phases.
    philox(job.draws.key, random);
    Pointer<const double> place = job.anchors.places + 2 * item, xpr = job.anchors.xpr_db + 2 * item;
    const Floats turns = wave_phase(uniform_of(random[1].word[0]), random[1].word[1], place[0], place[1]);
    const auto as_phase = [](Floats part) { return bit_cast<Words>(to_ints(part * 0x1p31F)) << 1; };
    random[1].word[3] += as_phase(turns);
    drift = as_phase(carrier_phase(random[1].word[0], job.anchors.starts + 2 * item));
    xpr_db = gaussian(random[1], 1).re * static_cast<float>(1.41421356 * xpr[1]) + static_cast<float>(xpr[0]);
    amplitude = draws.parts == 0 || draws.parts == part_of(ray) ? amplitude : Floats{};
  } else {
    random[0] = draw(job.draws.key, random[0]);
  }
  const Floats cross = amplitude * from_db(xpr_db * -0.5F);
  const Words(&phases)[4] = random[0].word;
  return {{{phasor(phases[0] + drift) * amplitude, phasor(phases[1] + drift) * cross},
           {phasor(phases[2] + drift) * cross, phasor(phases[3] + drift) * amplitude}}};
}

FASTCHAN_INLINE Coupling direct_coupling(const DrawRays& job, Index item, const RayDraws& draws, Floats amplitude) {
  const Complex turn = job.ranges.given() ? phasor(splat(static_cast<float>(part_turn(-job.ranges[item]))))
                                          : phasor(draw(job.draws.key, draws.counter(2 * kRaysPerCluster + 1)).word[0]);
  return {{{turn * amplitude, Complex{}}, {Complex{}, turn * -amplitude}}};
}

FASTCHAN_INLINE Doubles ray_angle(const DrawRays& job, Index row, int angle, Doubles offsets, Index first_tap) {
  const Doubles turns = load<Doubles>(at(job.centres, row) + angle * job.rays.tap_stride + first_tap) +
                        offsets * at(job.widths, row)[angle];
  if (job.anchors.given() && angle >= 2) return greater(part_turn(turns), 0.0 - part_turn(turns));
  if (!job.limits.data.given()) return turns;
  Pointer<const double> limits = at(job.limits, row) + Index{2} * angle;
  return lesser(greater(turns, Doubles(limits[0])), Doubles(limits[1]));
}

FASTCHAN_INLINE void run(const DrawRays& job, Index item, Scratch scratch) {
  const Rays& rays = job.rays;
  const Index first_tap = peel(item, ceil_div(rays.num_taps, kLanes)) * kLanes, row = row_of(job.draws, item);
  if (job.anchors.given() && first_tap >= job.anchors.num_taps[item]) return;
  const Vector3<double> travel = travel_of(job, row);
  const Mounting base = mounting_of(job.base, row), user = mounting_of(job.user, row);
  const RayDraws draws(job, item, first_tap);

  const Slice<Words> keys = scratch.take<Words>(Index{kShuffles} * kRaysPerCluster);
  for (int ray = 0; ray < kRaysPerCluster; ++ray) {
    const Block random = draw(job.draws.key, draws.counter(2 * ray));
    FASTCHAN_UNROLL
    for (int i = 0; i < kShuffles; ++i) {
      // A split cluster's rays are shuffled within its parts.
      const Words order = draws.parts == 0 ? random.word[i] >> 6 : random.word[i] >> 8 | part_of(ray) << 24;
      keys[i * kRaysPerCluster + ray] = order << 5 | static_cast<std::uint32_t>(ray);
    }
  }

  Floats power{};
  for (int ray = 0; ray < rays.num_rays; ++ray) {
    const bool is_direct = ray == kRaysPerCluster;
    const Floats amplitude =
        to_floats(load<Doubles>(at(job.amplitudes, row) + (is_direct ? rays.tap_stride : 0) + first_tap));
    const Coupling coupling =
        is_direct ? direct_coupling(job, item, draws, amplitude) : scattered_coupling(job, item, draws, ray, amplitude);
    const Doubles own = job.offsets[ray];
    const auto shuffled = [&](int angle, int shuffle) {
      const Doubles offsets = is_direct ? own : gather(job.offsets, rank_of(keys + shuffle * kRaysPerCluster, ray));
      return ray_angle(job, row, angle, offsets, first_tap);
    };
    const Sighting from =
        sighting(base, job.base.is_directional, phasor(to_floats(part_turn(ray_angle(job, row, 0, own, first_tap)))),
                 phasor(to_floats(shuffled(2, 0))));
    const ExactPhasor azimuth(shuffled(1, 1)), zenith(shuffled(3, 2));
    const Sighting to = sighting(user, job.user.is_directional, azimuth.rounded(), zenith.rounded());
    store(cosines_of(rays, item, ray, first_tap),
          zenith.sine * (azimuth.cosine * travel.x + azimuth.sine * travel.y) + zenith.cosine * travel.z);

    Pointer<float> out = values_of(rays, item, ray, first_tap);
    const Floats directions[4] = {from.y, from.z, to.y, to.z};
    FASTCHAN_UNROLL
    for (int i = 0; i < 4; ++i) store(out + i * rays.tap_stride, directions[i]);
    FASTCHAN_UNROLL
    for (int pair = 0; pair < 4; ++pair) {
      const int b = pair / 2, u = pair % 2;
      if (b >= rays.base_slants || u >= rays.user_slants) continue;
      const auto seen = [&](int i) {
        return coupling.terms[i][0] * from.fields[b].re + coupling.terms[i][1] * from.fields[b].im;
      };
      const Complex gain = seen(0) * to.fields[u].re + seen(1) * to.fields[u].im;
      Pointer<float> place = out + (4 + 2 * (b * rays.user_slants + u)) * rays.tap_stride;
      store(place, gain.re);
      store(place + rays.tap_stride, gain.im);
      power += power_of(gain);
    }
  }
  if (job.powers.given()) {
    store(job.powers + item * rays.tap_stride + first_tap,
          power / static_cast<float>(rays.base_slants * rays.user_slants));
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
