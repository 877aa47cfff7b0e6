// Chooses an instruction-set level and spreads a job's items over threads.
#include <atomic>
#include <stdexcept>

#include "cpu/level.hpp"
#include "cpu/parallel.hpp"
#include "cpu/settings.hpp"

namespace fastchan {
namespace {

struct NamedLevel {
  const char* name;
  const Level* entries;
};

std::vector<NamedLevel> detect_levels() {
  std::vector<NamedLevel> found{{"baseline", &baseline::kLevel}};
#ifdef __x86_64__
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return found;
  found.push_back({"avx2", &avx2::kLevel});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vl")) {
    found.push_back({"avx512", &avx512::kLevel});
  }
#endif
  return found;
}

const std::vector<NamedLevel>& levels() {
  static const std::vector<NamedLevel> found = detect_levels();
  return found;
}

std::atomic<const NamedLevel*>& chosen() {
  static std::atomic<const NamedLevel*> current{&levels().back()};
  return current;
}

template <class Job>
void run_job(const Entry<Job>& entry, const Job& job, Caller& caller) {
  parallel_for(entry.plan(job), caller,
               [&](Index begin, Index end, char* scratch) { entry.run(job, begin, end, scratch); });
}

}  // namespace

std::vector<std::string> available_levels() {
  std::vector<std::string> names;
  for (const NamedLevel& candidate : levels()) names.emplace_back(candidate.name);
  return names;
}

const Level& chosen_level() { return *chosen().load()->entries; }

std::string level() { return chosen().load()->name; }

void set_level(const std::string& name) {
  for (const NamedLevel& candidate : levels()) {
    if (name == candidate.name) {
      chosen() = &candidate;
      return;
    }
  }
  throw std::invalid_argument("this machine has no instruction-set level named " + name);
}

#define FASTCHAN_DEFINE(Job) \
  void execute(const Job& job, Caller& caller) { run_job(chosen_level().for_##Job, job, caller); }
FASTCHAN_ITEM_JOBS(FASTCHAN_DEFINE)

}  // namespace fastchan
