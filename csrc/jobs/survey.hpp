// The jobs that follow receivers through a log. Both are sequential in time.
#pragma once

#include "core/job.hpp"

namespace fastchan {

// Joins fixes into the tracks of single receivers. The fixes are sorted by `groups` and then by time, and no track
// spans two groups. Each fix gets the first row of its track.
struct LinkFixes {
  View<const double> xy, seconds;
  View<const Index> groups;
  Index count;
  View<Index> tracks;

  FASTCHAN_FIELDS(LinkFixes, xy, seconds, groups, count, tracks)
  void check(Needs& needs) const {
    needs.length(xy, 2 * count);
    needs.length(seconds, count);
    needs.length(groups, count);
    needs.length(tracks, count);
  }
};

// Measures tracks, whose fixes are in the order of travel, by chords of `chord_m` or more, so that jitter adds nothing.
// `metres` is each fix's progress. `turns` is 1 where a chord ends that goes on from the last, -1 where it goes back.
struct Odometer {
  View<const double> xy, chord_m;
  View<const Index> tracks;
  Index count;
  View<double> metres, turns;

  FASTCHAN_FIELDS(Odometer, xy, chord_m, tracks, count, metres, turns)
  void check(Needs& needs) const {
    needs.length(xy, 2 * count);
    needs.length(chord_m, count);
    needs.length(tracks, count);
    needs.length(metres, count);
    needs.length(turns, count);
  }
};

}  // namespace fastchan
