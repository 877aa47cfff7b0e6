// Following receivers through a log. maps/survey/tracks.py makes passes of the result.
#pragma once

#include <cmath>

#include "core/scratch.hpp"
#include "jobs/survey.hpp"

namespace fastchan::FASTCHAN_LEVEL {

constexpr int kOpenTracks = 64;
constexpr int kFixesAhead = 4;
constexpr double kLongestPauseSeconds = 1800;
constexpr double kTopSpeed = 150;  // m/s, above any train's
constexpr double kFixError = 60;   // metres; fixes this close may be one receiver's, however they lie
constexpr double kAgeCost = 5;     // metres for each second, so that a live track wins over one that ended nearby

struct OpenTrack {
  Index last;
  double arrival;  // at its last position: a frozen fix catches up with all the time that it stood
};

FASTCHAN_INLINE double fix_distance(View<const double> xy, Index from, Index to) {
  const double dx = xy[2 * to] - xy[2 * from], dy = xy[2 * to + 1] - xy[2 * from + 1];
  return sqrt(dx * dx + dy * dy);
}

// Whether one of the next fixes is much nearer to the track's end than `row`, which is then another receiver's.
FASTCHAN_INLINE bool continues_later(const LinkFixes& job, Index end, Index row, double distance) {
  for (Index later = row + 1; later < lesser(row + 1 + kFixesAhead, job.count); ++later) {
    if (job.groups[later] == job.groups[row] && 3 * fix_distance(job.xy, end, later) < distance) return true;
  }
  return false;
}

inline Plan plan(const LinkFixes& job) { return {1, 0, 20 * job.count}; }

FASTCHAN_INLINE void run(const LinkFixes& job, Index /*item*/, Scratch /*unused*/) {
  OpenTrack open[kOpenTracks] = {};
  int count = 0;
  for (Index row = 0; row < job.count; ++row) {
    const double now = job.seconds[row];
    int best = -1, oldest = 0, kept = 0;
    double least = 1e300;
    for (int i = 0; i < count; ++i) {
      const Index end = open[i].last;
      const double age = now - job.seconds[end], distance = fix_distance(job.xy, end, row);
      if (job.groups[end] != job.groups[row] || age > kLongestPauseSeconds) continue;
      open[kept] = open[i];
      const double cost = greater(distance, kFixError) + kAgeCost * age;
      if (cost < least && distance <= kFixError + kTopSpeed * (now - open[kept].arrival) &&
          (distance <= kFixError || !continues_later(job, end, row, distance))) {
        least = cost;
        best = kept;
      }
      if (end < open[oldest].last) oldest = kept;
      ++kept;
    }
    count = kept;
    if (best < 0) {
      job.tracks[row] = row;
      open[count < kOpenTracks ? count++ : oldest] = {row, now};
      continue;
    }
    const Index end = open[best].last;
    job.tracks[row] = job.tracks[end];
    open[best] = {row, fix_distance(job.xy, end, row) > 0 ? now : open[best].arrival};
  }
}

inline Plan plan(const Odometer& job) { return {1, 0, 10 * job.count}; }

FASTCHAN_INLINE void run(const Odometer& job, Index /*item*/, Scratch /*unused*/) {
  Index start = 0;
  double reached = 0, east = 0, north = 0;
  for (Index row = 0; row < job.count; ++row) {
    if (job.tracks[row] != job.tracks[start]) {
      start = row;
      reached = east = north = 0;
    }
    const double distance = fix_distance(job.xy, start, row);
    job.metres[row] = greater(distance - reached, 0.0);
    job.turns[row] = 0;
    reached = greater(reached, distance);
    if (distance <= job.chord_m[row]) continue;
    const double dx = job.xy[2 * row] - job.xy[2 * start], dy = job.xy[2 * row + 1] - job.xy[2 * start + 1];
    if (const double along = dx * east + dy * north; along != 0) job.turns[row] = along > 0 ? 1 : -1;
    start = row;
    reached = 0;
    east = dx;
    north = dy;
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
