// The outer loop of link adaptation, which is sequential in time.
#pragma once

#include "core/jobs.hpp"
#include "core/scratch.hpp"

namespace fastchan::FASTCHAN_LEVEL {

inline Plan plan(const OuterLoop& job) { return {job.num_steps, 0, job.num_slots * job.num_mcs}; }

FASTCHAN_INLINE void run(const OuterLoop& job, Index item, Scratch /*unused*/) {
  const double down = job.steps_db[item], up = down * job.bler_target / (1 - job.bler_target);
  Index* chosen = job.out + item * job.num_slots;
  double offset = 0;
  for (Index slot = 0; slot < job.num_slots; ++slot) {
    if (const Index sent = slot - job.delay; sent >= 0) {
      // At either end of the table the offset stands still, or it would take as long to come back as it drifted.
      if (job.decodes[sent * job.num_mcs + chosen[sent]]) {
        offset += chosen[sent] + 1 < job.num_mcs ? up : 0;
      } else {
        offset -= chosen[sent] > 0 ? down : 0;
      }
      offset = lesser(offset, job.most_offset_db);
    }
    chosen[slot] = 0;
    for (int mcs = 1; mcs < job.num_mcs; ++mcs) {
      if (job.scores_db[4 * slot + job.modulations[mcs]] + offset >= job.thresholds_db[mcs]) chosen[slot] = mcs;
    }
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
