// Heights from a raster, and Bullington's diffraction loss over it (ITU-R P.1812, 4.3.1). A lane is a path.
#pragma once

#include "core/atomic.hpp"
#include "core/elementary.hpp"
#include "core/runs.hpp"
#include "core/scratch.hpp"
#include "jobs/surface.hpp"

namespace fastchan::FASTCHAN_LEVEL {

inline Plan plan(const GroundHeights& job) { return plan_runs(job.count, 6); }

FASTCHAN_INLINE double height_at(const HeightMap& map, double x, double y) {
  const Grid& grid = map.grid;
  const double per_metre = 1 / grid.resolution;
  const double u = lesser(greater((x - grid.x_min) * per_metre, 0.0), static_cast<double>(grid.width - 1));
  const double v = lesser(greater((y - grid.y_min) * per_metre, 0.0), static_cast<double>(grid.height - 1));
  const Index column = lesser(static_cast<Index>(u), grid.width - 2);
  const Index row = lesser(static_cast<Index>(v), grid.height - 2);
  const double east = u - static_cast<double>(column), north = v - static_cast<double>(row);
  Pointer<const float> corner = map.metres + (row * grid.width + column);
  return (1 - north) * ((1 - east) * corner[0] + east * corner[1]) +
         north * ((1 - east) * corner[grid.width] + east * corner[grid.width + 1]);
}

FASTCHAN_INLINE void run(const GroundHeights& job, Index item, Scratch /*unused*/) {
  for (Index row = item * kRun; row < run_end(item, job.count); ++row) {
    const double x = job.xy[2 * row], y = job.xy[2 * row + 1];
    if (!within(x, job.position_limit) || !within(y, job.position_limit)) atomic_min(&job.bad_row[0], row);
    job.out[row] = job.ground.metres.given() ? height_at(job.ground, x, y) : 0.0;
  }
}

// From the antenna to the receiver, in metres.
struct Sightline {
  Floats east, north, up, length;
};

// Of obstacles h above the ray, at the share t of its length: the most h / t and h / (1 - t), which are the two ends'
// horizons, and the least h^2 / (t (1 - t)), which is the closest that any comes in Fresnel radii.
struct Horizons {
  Floats antenna, receiver, clearance;
};

// Where a ray crosses a map's columns, or its rows if it crosses more of those. Lengths are in cells.
struct Crossings {
  Floats first,
      last;         // the way from the antenna to the first along that axis, and from that to the last; under 0 if none
  Floats per_cell;  // the share of the ray from one crossing to the next
  Floats start, slope, most;  // along the other axis: the antenna's place, its change for each crossing, and its limit
  Ints line, stride;          // in the map's array: the first line that is crossed, and the step to the next
};

FASTCHAN_INLINE Floats clamped(Floats value, Floats low, Floats high) { return lesser(greater(value, low), high); }
FASTCHAN_INLINE Floats round_down(Floats value) {
  const Floats whole = to_floats(to_ints(value));
  return whole > value ? whole - 1.0F : whole;
}

FASTCHAN_INLINE Crossings crossings(const Bullington& job, const Grid& grid, const Sightline& ray) {
  const Floats x = splat(static_cast<float>((job.x - grid.x_min) / grid.resolution));
  const Floats y = splat(static_cast<float>((job.y - grid.y_min) / grid.resolution));
  const Floats width = splat(static_cast<float>(grid.width)), height = splat(static_cast<float>(grid.height));
  const auto by_rows = ray.north * ray.north > ray.east * ray.east;
  const Floats along = by_rows ? ray.north : ray.east, lines = by_rows ? height : width;
  const auto forwards = along > 0.0F;
  const Floats metres = greater(forwards ? along : -along, splat(1e-3F));
  const Floats cells = metres / static_cast<float>(grid.resolution), side = by_rows ? width : height;

  Crossings found{};
  found.per_cell = 1.0F / cells;
  found.start = by_rows ? x : y;
  found.slope = (by_rows ? ray.east : ray.north) / metres;
  found.most = (side - 1.0F) * 0.9999999F;  // so that a second height always follows
  const Floats per_slope = 1.0F / (found.slope == 0.0F ? splat(1e-20F) : found.slope);
  const Floats one_edge = (-0.5F - found.start) * per_slope, other_edge = (side - 0.5F - found.start) * per_slope;
  const Floats clear = greater(static_cast<float>(job.clear_m) * cells / ray.length, splat(0.5F));
  const Floats from = greater(clear, lesser(one_edge, other_edge));
  const Floats to = lesser(cells - 0.5F, greater(one_edge, other_edge));

  // Lines are counted from the edge of the map that is behind the antenna.
  const Floats place = by_rows ? y : x, origin = forwards ? place : lines - 1.0F - place;
  const Floats first = -round_down(-clamped(origin + from, splat(0), lines));
  const Floats last = round_down(clamped(origin + to, splat(-1), lines - 1.0F));
  found.first = first - origin;
  found.last = last - first;
  const Floats line = lesser(first, lines - 1.0F);
  found.line = to_ints(forwards ? line : lines - 1.0F - line) * to_ints(side) +
               (by_rows ? Ints{} : Ints{} + static_cast<std::int32_t>(grid.height * grid.width));
  found.stride = to_ints(forwards ? side : -side);
  return found;
}

// Finding many crossings before reading any lets the CPU overlap the reads.
constexpr int kCrossingsAtOnce = kLanes == 1 ? 1 : 64;

FASTCHAN_INLINE Horizons add_obstacles(const Bullington& job, const HeightMap& map, const Sightline& ray,
                                       Horizons before) {
  const Crossings path = crossings(job, map.grid, ray);
  const Floats bulge = ray.length * ray.length * static_cast<float>(0.5 / job.earth_radius_m);
  const Floats last = greater(path.last, splat(0));
  const auto antenna_m = static_cast<float>(job.antenna_m);
  int steps = 0;
  for (int lane = 0; lane < kLanes; ++lane) steps = greater(steps, get(to_ints(path.last), lane) + 1);

  Horizons found = before;
  for (int first = 0; first < steps; first += kCrossingsAtOnce) {
    const int count = lesser(kCrossingsAtOnce, steps - first);
    Floats shares[kCrossingsAtOnce], weights[kCrossingsAtOnce];
    std::int32_t cells[kCrossingsAtOnce][kLanes];
    Floats number = splat(static_cast<float>(first));
    for (int step = 0; step < count; ++step, number += 1.0F) {
      const Floats own = lesser(number, last);  // a shorter path repeats its last crossing
      const Floats along = path.first + own, across = clamped(path.start + along * path.slope, splat(0), path.most);
      shares[step] = along * path.per_cell;
      weights[step] = across - to_floats(to_ints(across));
      store(cells[step], path.line + to_ints(own) * path.stride + to_ints(across));
    }
    for (int step = 0; step < count; ++step) {
      Floats low, high;
      gather_pairs(map.metres + 0, cells[step], low, high);
      const Floats t = shares[step], both = t * (1.0F - t);
      const Floats h = (low + (bulge * both - antenna_m - ray.up * t)) + (high - low) * weights[step];
      const Floats ratio = h * (1.0F / both);
      found.antenna = greater(found.antenna, ratio * (1.0F - t));
      found.receiver = greater(found.receiver, ratio * t);
      found.clearance = lesser(found.clearance, ratio * h);
    }
  }
  const auto misses = path.last < 0.0F;
  return {misses ? before.antenna : found.antenna, misses ? before.receiver : found.receiver,
          misses ? before.clearance : found.clearance};
}

// Equations 12 to 21. Beyond the horizon, the edge stands where the two ends' horizons cross.
FASTCHAN_INLINE Floats bullington_db(const Horizons& horizons, Floats length, float wavelength) {
  const auto is_hidden = horizons.antenna > 0.0F;
  const Floats size =
      root((is_hidden ? horizons.antenna * horizons.receiver : horizons.clearance) * (2 / wavelength) / length);
  const Floats nu = is_hidden ? size : -size, x = greater(nu, splat(-1)) - 0.1F;
  const Floats edge = nu > -0.78F ? 6.9F - 8.68588964F * minus_log(root(x * x + 1.0F) + x) : splat(0);
  return edge + one_minus_exp2(edge * (1.44269504F / 6)) * (10.0F + 2e-5F * length);
}

inline Plan plan(const Bullington& job) {
  const auto steps = [](const HeightMap& map) { return map.metres.given() ? map.grid.height + map.grid.width : 0; };
  return {ceil_div(job.count, kLanes), 0, kLanes * (10 + (steps(job.ground) + steps(job.roofs)) / 6)};
}

FASTCHAN_INLINE void run(const Bullington& job, Index item, Scratch /*unused*/) {
  float east[kLanes], north[kLanes], up[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    const Index row = lesser(item * kLanes + lane, job.count - 1);
    east[lane] = static_cast<float>(job.xy[2 * row] - job.x);
    north[lane] = static_cast<float>(job.xy[2 * row + 1] - job.y);
    up[lane] = static_cast<float>(job.ground_m[row] + job.receiver_m - job.antenna_m);
  }
  Sightline ray{load<Floats>(east), load<Floats>(north), load<Floats>(up), {}};
  ray.length = greater(root(ray.east * ray.east + ray.north * ray.north), splat(1e-3F));
  Horizons horizons{splat(0), splat(0), splat(1e20F)};
  if (job.ground.metres.given()) horizons = add_obstacles(job, job.ground, ray, horizons);
  if (job.roofs.metres.given()) horizons = add_obstacles(job, job.roofs, ray, horizons);
  const Floats loss = bullington_db(horizons, ray.length, static_cast<float>(job.wavelength_m));
  for (int lane = 0; lane < kLanes && item * kLanes + lane < job.count; ++lane) {
    job.out[item * kLanes + lane] = get(loss, lane);
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
