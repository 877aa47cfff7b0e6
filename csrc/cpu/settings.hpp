// The instruction set and the number of threads in use.
#pragma once

#include <string>
#include <vector>

namespace fastchan {

// The levels that this machine can run, best last.
std::vector<std::string> available_levels();
std::string level();
void set_level(const std::string& name);

int num_threads();
// 0: as many as the process may run on.
void set_num_threads(int count);

}  // namespace fastchan
