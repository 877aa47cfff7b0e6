// Exact nearest neighbours. Nearby targets, one a lane, walk the tree together.
#pragma once

#include "kernels/spatial/kdtree.hpp"

namespace fastchan::FASTCHAN_LEVEL {

// A key is a squared distance rounded to 24 bits, with the point's index in the bits below. So min and
// max order candidates by distance and then by index, identically on every back end.
constexpr std::uint64_t kIndexMask = (std::uint64_t{1} << 28) - 1;

FASTCHAN_INLINE Doubles make_key(Doubles dx, Doubles dy, Index index) {
  // The floor keeps a zero distance out of the denormals, and its inverse finite.
  const Doubles squared = greater(unfused_product(dx, dx) + unfused_product(dy, dy), Doubles(0x1p-200));
  return with_bits(squared, kIndexMask / 2 + 1, ~kIndexMask, index);
}

FASTCHAN_INLINE Doubles key_distance(Doubles key) { return root(with_bits(key, 0, ~kIndexMask, 0)); }

FASTCHAN_INLINE Index key_index(const Doubles& key, int lane) {
  return static_cast<Index>(bit_cast<std::uint64_t>(get(key, lane)) & kIndexMask);
}

// Spare lanes repeat a target, so that every lane holds a real one.
struct Packet {
  Doubles x, y;
  Index slot[kLanes];  // where each result goes
};

constexpr int kPatchWidth = kLanes >= 8 ? 4 : (kLanes == 4 ? 2 : 1);
constexpr int kPatchHeight = kLanes / kPatchWidth;

FASTCHAN_INLINE Index count_packets(const Targets& targets) {
  if (targets.xy.given()) return ceil_div(targets.count, kLanes);
  return ceil_div(targets.grid.height, kPatchHeight) * ceil_div(targets.grid.width, kPatchWidth);
}

FASTCHAN_INLINE Packet load_packet(const Targets& targets, Index item) {
  Packet packet{};
  if (targets.xy.given()) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const Index i = lesser(item * kLanes + lane, targets.count - 1);
      const Index slot = packet.slot[lane] = targets.order.given() ? targets.order[i] : i;
      set(packet.x, lane, targets.xy[2 * slot]);
      set(packet.y, lane, targets.xy[2 * slot + 1]);
    }
    return packet;
  }
  const Grid& grid = targets.grid;
  const Index across = peel(item, ceil_div(grid.width, kPatchWidth));
  for (int lane = 0; lane < kLanes; ++lane) {
    const Index row = lesser(item * kPatchHeight + lane / kPatchWidth, grid.height - 1);
    const Index column = lesser(across * kPatchWidth + lane % kPatchWidth, grid.width - 1);
    packet.slot[lane] = row * grid.width + column;
    set(packet.x, lane, static_cast<double>(column));
    set(packet.y, lane, static_cast<double>(row));
  }
  packet.x = unfused_product(packet.x, grid.resolution) + grid.x_min;
  packet.y = unfused_product(packet.y, grid.resolution) + grid.y_min;
  return packet;
}

FASTCHAN_INLINE Doubles key_of(const Point& point, Doubles x, Doubles y) {
  return make_key(point.x - x, point.y - y, point.index);
}

// No point of the node has a smaller key.
FASTCHAN_INLINE Doubles least_key(const Node& node, Doubles x, Doubles y) {
  const Box& box = node.box;
  return make_key(lesser(greater(x, Doubles(box.x_min)), Doubles(box.x_max)) - x,
                  lesser(greater(y, Doubles(box.y_min)), Doubles(box.y_max)) - y, node.least_index);
}

// The keys that some lane held for a while. They were too many to keep if `count` passes `room`.
struct Candidates {
  Slice<Doubles> keys;
  int room, count = 0;
};

#if FASTCHAN_LANES == 1

// The k least keys so far, as a heap: a thread can follow its own path down it, which a lane cannot.
template <int kUnused>
struct Nearest {
  Slice<Doubles> keys;
  int k;

  FASTCHAN_INLINE Nearest(Slice<Doubles> list, int count, Candidates* /*unused*/) : keys(list), k(count) {
    for (int i = 0; i < k; ++i) keys[i] = kInfinity;
  }

  FASTCHAN_INLINE Doubles worst() const { return keys[0]; }

  // Puts `key` in place of the greatest of the first `size`.
  FASTCHAN_INLINE void replace_worst(Doubles key, int size) const {
    int place = 0;
    for (int child = 1; child < size; child = 2 * place + 1) {
      const Doubles left = keys[child], right = keys[lesser(child + 1, size - 1)];
      const Doubles larger = right > left ? right : left;
      if (larger <= key) break;
      keys[place] = larger;
      place = child + (right > left ? 1 : 0);
    }
    keys[place] = key;
  }

  FASTCHAN_INLINE void offer(Pointer<const Point> points, int count, Doubles x, Doubles y) const {
    // All are measured before any is taken, so that their loads overlap and a warp's threads sift together.
    const Doubles limit = worst();
    unsigned useful = 0;
    FASTCHAN_UNROLL_ON_GPU(4)
    for (int i = 0; i < count; ++i) useful |= lanes_less(key_of(points[i], x, y), limit) << i;
    for (; useful != 0; useful &= useful - 1) {
      const Doubles key = key_of(points[lowest_bit(useful)], x, y);
      if (key < worst()) replace_worst(key, k);
    }
  }

  FASTCHAN_INLINE void sort() const {
    for (int last = k - 1; last > 0; --last) {
      const Doubles moved = keys[last];
      keys[last] = worst();
      replace_worst(moved, last);
    }
  }
};

#else

FASTCHAN_INLINE void exchange(Half& low, Half& high) {
  const Half larger = greater(low, high);
  low = lesser(low, high);
  high = larger;
}

// Batcher's odd-even merge of the two sorted halves of every kStep-th of the kCount entries from kFirst.
template <int kFirst, int kCount, int kStep = 1>
FASTCHAN_INLINE void merge_halves(Half* entries) {
  if constexpr (2 * kStep < kCount) {
    merge_halves<kFirst, kCount, 2 * kStep>(entries);
    merge_halves<kFirst + kStep, kCount, 2 * kStep>(entries);
    FASTCHAN_UNROLL
    for (int i = kStep; i + kStep < kCount; i += 2 * kStep) exchange(entries[kFirst + i], entries[kFirst + i + kStep]);
  } else {
    exchange(entries[kFirst], entries[kFirst + kStep]);
  }
}

template <int kFirst, int kCount>
FASTCHAN_INLINE void sort_network(Half* entries) {
  if constexpr (kCount > 1) {
    sort_network<kFirst, kCount / 2>(entries);
    sort_network<kFirst + kCount / 2, kCount / 2>(entries);
    merge_halves<kFirst, kCount>(entries);
  }
}

// The k least keys so far, in order. Candidates are sorted kBatch at a time and merged with each block of the list
// in turn, which takes under half the comparisons of inserting them one by one.
template <int kBatch>
struct Nearest {
  Slice<Doubles> keys;
  int k;
  Candidates* record;
  int used = 0, waiting = 0;
  Doubles candidates[kLeafSize + 2 * kBatch];

  FASTCHAN_INLINE Nearest(Slice<Doubles> list, int count, Candidates* kept) : keys(list), k(count), record(kept) {
    for (int i = 0; i < round_up(k, kBatch); ++i) keys[i] = kInfinity;
  }

  FASTCHAN_INLINE Doubles worst() const { return keys[k - 1]; }

  FASTCHAN_INLINE void merge(const Doubles* batch, Half Doubles::* half) const {
    Half entries[2 * kBatch];
    FASTCHAN_UNROLL
    for (int c = 0; c < kBatch; ++c) entries[kBatch + c] = batch[c].*half;
    sort_network<kBatch, kBatch>(entries);
    int first = 0;
    while (first + kBatch < used && lanes_less(entries[kBatch], keys[first + kBatch - 1].*half) == 0) first += kBatch;
    for (; first < used; first += kBatch) {
      FASTCHAN_UNROLL
      for (int c = 0; c < kBatch; ++c) entries[c] = keys[first + c].*half;
      merge_halves<0, 2 * kBatch>(entries);
      FASTCHAN_UNROLL
      for (int c = 0; c < kBatch; ++c) keys[first + c].*half = entries[c];
    }
  }

  FASTCHAN_INLINE void take_batch() {
    const int size = lesser(waiting, kBatch);
    for (; waiting < kBatch; ++waiting) candidates[waiting] = kInfinity;
    waiting -= kBatch;
    used = lesser(used + kBatch, k);
    if (record != nullptr) record->count += size;
    if (record != nullptr && record->count <= record->room) {
      for (int c = 0; c < size; ++c) record->keys[record->count - size + c] = candidates[waiting + c];
    }
    for (int half = 0; half < 2; ++half) merge(candidates + waiting, half == 0 ? &Doubles::low : &Doubles::high);
  }

  FASTCHAN_INLINE void offer(Pointer<const Point> points, int count, Doubles x, Doubles y) {
    const Doubles limit = worst();
    int end = waiting;
    for (int i = 0; i < count; ++i) {
      const Doubles key = key_of(points[i], x, y);
      candidates[end] = key;
      end += lanes_less(key, limit) != 0 ? 1 : 0;
    }
    for (waiting = end; waiting >= kBatch;) take_batch();
  }

  FASTCHAN_INLINE void sort() {
    if (waiting > 0) take_batch();
  }
};
#endif

template <class List>
FASTCHAN_INLINE void walk(const Tree& tree, Doubles x, Doubles y, List&& nearest) {
  std::int32_t pending[kMaxDepth], current = 0;
  int depth = 0;
  if constexpr (kLanes > 1) {
    // Nothing can be ruled out before the first leaf, so one target finds the way there without the lanes.
    const double first_x = get(x, kLanes / 2), first_y = get(y, kLanes / 2);
    while (tree.nodes[current].count == 0) {
      const std::int32_t first = tree.nodes[current].first;
      const Box &a = tree.nodes[first].box, &b = tree.nodes[first + 1].box;
      const int second_first = a.x_max < b.x_min ? 2 * first_x > a.x_max + b.x_min : 2 * first_y > a.y_max + b.y_min;
      current = first + second_first;
      pending[depth++] = first + 1 - second_first;
    }
  }
  // Descending in a loop of its own lets a warp's threads reach their leaves before any scans one.
  while (current >= 0) {
    while (current >= 0 && tree.nodes[current].count == 0) {
      const std::int32_t first = tree.nodes[current].first;
      const Doubles a = least_key(tree.nodes[first], x, y), b = least_key(tree.nodes[first + 1], x, y);
      const unsigned want_a = lanes_less(a, nearest.worst()), want_b = lanes_less(b, nearest.worst());
      const unsigned wanted = want_a | want_b;
      // The first lane that still needs this node picks the way.
      const int second_first = (lanes_less(b, a) & wanted & (0U - wanted)) != 0 ? 1 : 0;
      current = wanted != 0 ? first + second_first : -1;
      pending[depth] = first + 1 - second_first;
      depth += want_a != 0 && want_b != 0 ? 1 : 0;
    }
    if (current >= 0) nearest.offer(tree.points + tree.nodes[current].first, tree.nodes[current].count, x, y);
    for (current = -1; current < 0 && depth > 0;) {
      const std::int32_t next = pending[--depth];
      if (lanes_less(least_key(tree.nodes[next], x, y), nearest.worst()) != 0) current = next;
    }
  }
  nearest.sort();
}

// Two batches fill half of AVX-512's registers, or of the other levels'.
constexpr int kWidestBatch = kLanes == 1 ? 1 : (kLanes == 16 ? 8 : 4);

// The keys of the k nearest points, nearest first. The tree holds at least k.
FASTCHAN_INLINE Slice<Doubles> search(const Tree& tree, Doubles x, Doubles y, int k, Scratch& scratch,
                                      Candidates* record = nullptr) {
  const Slice<Doubles> best = scratch.take<Doubles>(round_up(k, kWidestBatch));
  if constexpr (kWidestBatch > 4) {
    if (k <= 4) {
      walk(tree, x, y, Nearest<4>(best, k, record));
      return best;
    }
  }
  walk(tree, x, y, Nearest<kWidestBatch>(best, k, record));
  return best;
}

FASTCHAN_INLINE Plan plan_search(const Targets& targets, int k) {
  return {count_packets(targets), round_up(k, kWidestBatch) * Index{sizeof(Doubles)}, 500 + 50 * Index{k}};
}

inline Plan plan(const FindNeighbors& job) { return plan_search(job.targets, job.k); }

FASTCHAN_INLINE void run(const FindNeighbors& job, Index item, Scratch scratch) {
  const Packet packet = load_packet(job.targets, item);
  const Slice<Doubles> best = search(job.tree, packet.x, packet.y, job.k, scratch);
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < job.k; ++i) {
      job.indices[packet.slot[lane] * job.k + i] = static_cast<std::int32_t>(key_index(best[i], lane));
    }
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
