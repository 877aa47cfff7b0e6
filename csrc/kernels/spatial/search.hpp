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
  if (targets.xy != nullptr) return ceil_div(targets.count, kLanes);
  return ceil_div(targets.grid.height, kPatchHeight) * ceil_div(targets.grid.width, kPatchWidth);
}

FASTCHAN_INLINE Packet load_packet(const Targets& targets, Index item) {
  Packet packet{};
  if (targets.xy != nullptr) {
    for (int lane = 0; lane < kLanes; ++lane) {
      const Index i = lesser(item * kLanes + lane, targets.count - 1);
      const Index slot = packet.slot[lane] = targets.order != nullptr ? targets.order[i] : i;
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

// No point of the node has a smaller key.
FASTCHAN_INLINE Doubles least_key(const Node& node, Doubles x, Doubles y) {
  const Box& box = node.box;
  return make_key(lesser(greater(x, Doubles(box.x_min)), Doubles(box.x_max)) - x,
                  lesser(greater(y, Doubles(box.y_min)), Doubles(box.y_max)) - y, node.least_index);
}

// Candidates pass through the sorted list this many at a time, to share its loads and stores.
constexpr int kInsertBatch = kLanes == 16 ? 4 : (kLanes == 1 ? 1 : 2);

FASTCHAN_INLINE void insert(Slice<Doubles> best, int size, const Doubles* keys) {
  Doubles carried[kInsertBatch];
  FASTCHAN_UNROLL
  for (int c = 0; c < kInsertBatch; ++c) carried[c] = keys[c];
  for (int i = 0; i < size; ++i) {
    Doubles kept = best[i];
    FASTCHAN_UNROLL
    for (int c = 0; c < kInsertBatch; ++c) {
      const Doubles larger = greater(kept, carried[c]);
      kept = lesser(kept, carried[c]);
      carried[c] = larger;
    }
    best[i] = kept;
  }
}

// Offers a leaf's points to the list. `offered` bounds how much of the list is in use.
FASTCHAN_INLINE void scan_leaf(const Point* points, int count, Doubles x, Doubles y, Slice<Doubles> best, int k,
                               int& offered) {
  constexpr int kGroup = kLanes == 1 ? 1 : kLeafSize;
  for (int start = 0; start < count; start += kGroup) {
    Doubles keys[kGroup + kInsertBatch];
    const Doubles worst = best[k - 1];
    int useful = 0;
    for (int i = start; i < lesser(count, start + kGroup); ++i) {
      const Doubles key = make_key(points[i].x - x, points[i].y - y, points[i].index);
      keys[useful] = key;
      useful += lanes_less(key, worst) != 0 ? 1 : 0;
    }
    for (int c = 0; c + 1 < kInsertBatch; ++c) keys[useful + c] = kInfinity;
    for (int i = 0; i < useful; i += kInsertBatch) {
      offered = lesser(offered + kInsertBatch, k);
      insert(best, offered, keys + i);
    }
  }
}

// Fills `best` with the keys of the k nearest points, nearest first. The tree holds at least k.
FASTCHAN_INLINE void search(const Tree& tree, Doubles x, Doubles y, int k, Slice<Doubles> best) {
  for (int i = 0; i < k; ++i) best[i] = kInfinity;
  std::int32_t pending[kMaxDepth];
  int depth = 0, offered = 0;
  std::int32_t current = 0;
  while (true) {
    const Node& node = tree.nodes[current];
    if (node.count > 0) {
      scan_leaf(tree.points + node.first, node.count, x, y, best, k, offered);
    } else {
      const Doubles a = least_key(tree.nodes[node.first], x, y), b = least_key(tree.nodes[node.first + 1], x, y);
      const unsigned want_a = lanes_less(a, best[k - 1]), want_b = lanes_less(b, best[k - 1]);
      const unsigned wanted = want_a | want_b;
      if (wanted != 0) {
        // The first lane that still needs this node picks the way.
        const int second_first = (lanes_less(b, a) & wanted & (0U - wanted)) != 0 ? 1 : 0;
        current = node.first + second_first;
        pending[depth] = node.first + 1 - second_first;
        depth += want_a != 0 && want_b != 0 ? 1 : 0;
        continue;
      }
    }
    do {
      if (depth == 0) return;
      current = pending[--depth];
    } while (lanes_less(least_key(tree.nodes[current], x, y), best[k - 1]) == 0);
  }
}

FASTCHAN_INLINE Plan plan_search(const Targets& targets, int k) {
  return {count_packets(targets), k * Index{sizeof(Doubles)}, 500 + 50 * Index{k}};
}

inline Plan plan(const FindNeighbors& job) { return plan_search(job.targets, job.k); }

FASTCHAN_INLINE void run(const FindNeighbors& job, Index item, Scratch scratch) {
  const Packet packet = load_packet(job.targets, item);
  const Slice<Doubles> best = scratch.take<Doubles>(job.k);
  search(job.tree, packet.x, packet.y, job.k, best);
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int i = 0; i < job.k; ++i) {
      job.indices[packet.slot[lane] * job.k + i] = static_cast<std::int32_t>(key_index(best[i], lane));
    }
  }
}

}  // namespace fastchan::FASTCHAN_LEVEL
