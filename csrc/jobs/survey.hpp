// The jobs that follow receivers through a log, and that count their passes.
#pragma once

#include "jobs/spatial.hpp"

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

// Of the passes among each target's k nearest points: `number` sums exp(-(d / reach)^2), with d the distance to each.
// `alone` says that no other is within `reach` of being the nearest. Points off any route have the pass -1.
struct CountPasses {
  Tree tree;
  Targets targets;
  int k;
  View<const std::int32_t> passes;
  double reach;
  View<double> number;
  View<bool> alone;

  FASTCHAN_FIELDS(CountPasses, tree, targets, k, passes, reach, number, alone)
  void check(Needs& needs) const {
    tree.holds(needs, k);
    needs.length(passes, tree.points.size);
    needs.length(number, targets.size());
    needs.length(alone, targets.size());
  }
};

}  // namespace fastchan
