// The outer loop of link adaptation, which is sequential in time.
#pragma once

#include "core/scratch.hpp"
#include "jobs/link.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// Gives the block of `grant`, of which so many transmissions fail, the later grants that it takes.
template <class Choices>
FASTCHAN_INLINE void retransmit(Choices chosen, Index grants, Index grant, int failures, int max_transmissions,
                                Index delay) {
  const Index last = grant + lesser(failures, max_transmissions - 1) * delay;
  for (Index again = grant + delay; again <= lesser(last, grants - 1); again += delay) chosen[again] = kRetransmission;
}

inline Plan plan(const OuterLoop& job) { return {job.num_settings, 0, job.num_grants * 10}; }

FASTCHAN_INLINE void run(const OuterLoop& job, Index item, Scratch /*unused*/) {
  const double down = job.settings[3 * item], target = job.settings[3 * item + 1], up = down * target / (1 - target);
  const Pointer<std::int8_t> chosen = job.out + item * job.num_grants;
  for (Index grant = 0; grant < job.num_grants; ++grant) chosen[grant] = job.missed[grant] ? kMissed : 0;
  double offset = job.settings[3 * item + 2];
  for (Index grant = 0; grant < job.num_grants; ++grant) {
    if (const Index sent = grant - job.delay; sent >= 0 && chosen[sent] >= 0) {
      const int failures = job.failures[sent * job.num_mcs + chosen[sent]];
      // At either end of the table the offset stands still, or it would take as long to come back as it drifted.
      if (failures == 0) {
        offset += chosen[sent] + 1 < job.num_mcs ? up : 0;
      } else {
        offset -= chosen[sent] > 0 ? down : 0;
      }
      offset = lesser(offset, job.most_offset_db);
      retransmit(chosen, job.num_grants, sent, failures, job.max_transmissions, job.delay);
    }
    if (chosen[grant] < 0) continue;
    const double used = lesser(offset, job.most_used_db);
    int highest = 0;
    for (int mcs = 0; mcs < job.num_mcs; ++mcs)
      highest = greater(highest, job.margins_db[grant * job.num_mcs + mcs] + used >= 0 ? mcs : 0);
    chosen[grant] = static_cast<std::int8_t>(highest);
  }
  job.last_offset_db[item] = offset;
}

}  // namespace fastchan::FASTCHAN_LEVEL
