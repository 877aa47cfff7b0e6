// The job that answers queries.
#pragma once

#include "core/job.hpp"

namespace fastchan {

constexpr int kTileBits = 5;
constexpr Index kTileFloats = 4 << (2 * kTileBits);

// `cells` is [tile, 32, 32, 4], and `directory` a hash table of (key, first tile, end), as maps/database/tile_index.py
// makes it. With no `owners` there is one map, whose cells start with level, standard deviation and server. With them,
// each tile is of the layer `owners[tile]`, and the third number is the gap to a sample.
struct TiledMap {
  double x_origin, y_origin, resolution;
  View<const Index> directory;
  Index directory_size;
  View<const float> cells;
  Optional<const std::int32_t> owners;

  FASTCHAN_FIELDS(TiledMap, x_origin, y_origin, resolution, directory, directory_size, cells, owners)
  void check(Needs& needs) const {
    needs.that(directory_size > 0 && (directory_size & (directory_size - 1)) == 0, "directory_size is a power of 2");
    needs.length(directory, 3 * directory_size);
    needs.length(cells, round_up(cells.size, kTileFloats));
    needs.length(owners, cells.size / kTileFloats);
  }
};

// Reads the map at each of `xy`. Of a map of layers, those whose `support_m` are not negative compete. `best` is -1,
// and the others NaN, where nothing is known. One more entry of `best` starts at `count`, and drops to the first row
// that is not finite.
struct BestServer {
  View<const double> xy;
  Index count;
  TiledMap map;
  Optional<const float> support_m;
  View<float> value, std;
  View<Index> best;

  FASTCHAN_FIELDS(BestServer, xy, count, map, support_m, value, std, best)
  void check(Needs& needs) const {
    needs.that(support_m.given() == map.owners.given(), "support_m goes with map.owners");
    needs.length(xy, 2 * count);
    needs.at_least(support_m, 0);
    needs.length(value, count);
    needs.length(std, count);
    needs.length(best, count + 1);
  }
};

}  // namespace fastchan
