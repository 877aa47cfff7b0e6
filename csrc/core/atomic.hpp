// Totals that several items update.
#pragma once

#include <type_traits>

#include "core/portable.hpp"

namespace fastchan {

template <class T>
FASTCHAN_INLINE void atomic_add(T* total, T amount) {
#ifdef __CUDA_ARCH__
  using Word = std::conditional_t<std::is_same_v<T, Index>, unsigned long long, T>;
  atomicAdd(reinterpret_cast<Word*>(total), static_cast<Word>(amount));
#else
  T seen{}, sum{};
  do {
    sum = seen + amount;
  } while (!__atomic_compare_exchange(total, &seen, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
#endif
}

// NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes through it
FASTCHAN_INLINE void atomic_min(Index* least, Index value) {
#ifdef __CUDA_ARCH__
  atomicMin(reinterpret_cast<long long*>(least), static_cast<long long>(value));
#else
  Index seen = INT64_MAX;
  while (value < seen && !__atomic_compare_exchange_n(least, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
#endif
}

}  // namespace fastchan
