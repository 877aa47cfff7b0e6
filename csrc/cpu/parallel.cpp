#include "cpu/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <system_error>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

#include "cpu/settings.hpp"

namespace fastchan {
namespace {

constexpr Index kWorthAThreadNs = 80'000;  // a few times the cost of starting one
constexpr Index kChunkNs = 1'000'000;
constexpr std::chrono::milliseconds kPollEvery{50};
constexpr Index kCacheLine = 64;

std::atomic<int> requested_threads{0};

// Stops and joins the workers, also when the calling thread is interrupted.
struct Team {
  std::atomic<Index> next{0};
  Index items = 0;
  std::vector<std::thread> workers;

  ~Team() {
    next = items;
    for (std::thread& worker : workers) worker.join();
  }
};

}  // namespace

int num_threads() {
  if (const int count = requested_threads; count > 0) return count;
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

void set_num_threads(int count) { requested_threads = count; }

void parallel_for(const Plan& plan, Caller& caller, const std::function<void(Index, Index, char*)>& body) {
  const Index cost = std::max<Index>(plan.item_cost_ns, 1);
  const Index useful = std::min(plan.items, plan.items * cost / kWorthAThreadNs);
  const Index threads = useful > 1 ? std::min<Index>(useful, num_threads()) : 1;
  const Index chunk = std::max<Index>(1, std::min(kChunkNs / cost, plan.items / (threads > 1 ? 16 * threads : 1)));

  const Index stride = round_up(plan.scratch_bytes, kCacheLine);
  const std::unique_ptr<char[]> memory(new char[threads * stride + kCacheLine]);
  char* const scratch = memory.get() + kCacheLine - reinterpret_cast<std::uintptr_t>(memory.get()) % kCacheLine;

  Team team;
  team.items = plan.items;
  const auto take_chunk = [&](Index thread) {
    const Index begin = team.next.fetch_add(chunk);
    if (begin >= plan.items) return false;
    body(begin, std::min(begin + chunk, plan.items), scratch + thread * stride);
    return true;
  };
  for (Index thread = 1; thread < threads; ++thread) {
    try {
      team.workers.emplace_back([take_chunk, thread] {
        while (take_chunk(thread)) {
        }
      });
    } catch (const std::system_error&) {
      break;  // at the process's thread limit: those already started do the work
    }
  }
  auto last_poll = std::chrono::steady_clock::now();
  while (take_chunk(0)) {
    if (const auto now = std::chrono::steady_clock::now(); now - last_poll > kPollEvery) {
      caller.poll(std::min(1.0, static_cast<double>(team.next) / static_cast<double>(plan.items)));
      last_poll = now;
    }
  }
}

}  // namespace fastchan
