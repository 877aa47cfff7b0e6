// The one parallel loop.
#pragma once

#include <functional>

#include "core/device.hpp"

namespace fastchan {

// Calls body(begin, end, scratch) over the plan's items. The body must not throw.
// Threads live for one call only: a pool, like OpenMP's, would hang in a forked child.
void parallel_for(const Plan& plan, Caller& caller, const std::function<void(Index, Index, char*)>& body);

}  // namespace fastchan
