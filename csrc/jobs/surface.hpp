// The jobs on a raster of heights: reading it, and diffraction over it.
#pragma once

#include "jobs/spatial.hpp"

namespace fastchan {

// `metres` is [y, x] and then the same again as [x, y], so that the two heights beside a path are always adjacent.
struct HeightMap {
  Grid grid;
  Optional<const float> metres;

  FASTCHAN_FIELDS(HeightMap, grid, metres)
  void check(Needs& needs) const {
    needs.that(lesser(grid.height, grid.width) >= 2 && greater(grid.height, grid.width) <= 1 << 20 &&
                   grid.height * grid.width < 1 << 30,
               "each side of the grid is from 2 to 2^20, and it has under 2^30 cells");
    needs.length(metres, 2 * grid.height * grid.width);
  }
};

// The height at each of `xy`: bilinear between the cells' centres, level beyond the outermost, and 0 with no map.
// `bad_row` starts at `count`, and drops to the first row that is not within `position_limit`.
struct GroundHeights {
  View<const double> xy;
  Index count;
  HeightMap ground;
  double position_limit;
  View<double> out;
  View<Index> bad_row;

  FASTCHAN_FIELDS(GroundHeights, xy, count, ground, position_limit, out, bad_row)
  void check(Needs& needs) const {
    needs.length(xy, 2 * count);
    needs.length(out, count);
    needs.length(bad_row, 1);
  }
};

// The loss in dB from an antenna at (x, y) to a receiver at each of `xy`, whose `ground_m` is that of GroundHeights.
// `antenna_m` and both maps are above the sea, and `receiver_m` above the ground. Obstacles within `clear_m` of the
// antenna, within half a cell of either end, or off their map do not count.
struct Bullington {
  View<const double> xy, ground_m;
  Index count;
  HeightMap ground, roofs;
  double x, y, antenna_m, receiver_m, clear_m, wavelength_m, earth_radius_m;
  View<double> out;

  FASTCHAN_FIELDS(Bullington, xy, ground_m, count, ground, roofs, x, y, antenna_m, receiver_m, clear_m, wavelength_m,
                  earth_radius_m, out)
  void check(Needs& needs) const {
    needs.length(xy, 2 * count);
    needs.length(ground_m, count);
    needs.length(out, count);
  }
};

}  // namespace fastchan
