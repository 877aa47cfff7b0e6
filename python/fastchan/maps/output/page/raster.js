// A map's planes: unpacking them, finding the cell under a place, and painting tiles.

const SIDE = 32; // cells along a stored tile
const TILE = 256; // pixels along a painted one
const Z90 = 1.6448536;

async function unpack(text, Type) {
  const packed = Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = bytes.length / 4;
  const words = new Uint32Array(count);
  for (let i = 0, word = 0; i < count; i++) {
    words[i] = word = (word + (bytes[i] | (bytes[count + i] << 8) | (bytes[2 * count + i] << 16) | (bytes[3 * count + i] << 24))) | 0;
  }
  return new Type(words.buffer);
}

// The normal distribution function, by Abramowitz and Stegun's 26.2.17.
function normal(z) {
  const t = 1 / (1 + 0.2316419 * Math.abs(z));
  const series = t * (0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))));
  const tail = 0.39894228 * Math.exp((-z * z) / 2) * series;
  return z > 0 ? 1 - tail : tail;
}

class Raster {
  static async of(view) {
    const raster = Object.assign(new Raster(), { view, side: SIDE / view.step, tileAt: new Map() });
    for (const [name, text] of Object.entries(view.arrays)) raster[name] = await unpack(text, name === "tiles" ? Int32Array : Float32Array);
    const count = raster.tiles.length / 2;
    for (let tile = 0; tile < count; tile++) raster.tileAt.set(raster.tiles[tile] * 2 ** 26 + raster.tiles[count + tile], tile);
    raster.value ??= raster.mean;
    raster.std ??= raster.spread;
    return raster;
  }

  // From the page's coordinates to the map's cells, in which a cell runs from one whole number to the next.
  cellsOf(east, north) {
    const { frame, origin, resolution } = this.view;
    const u = (east - frame.middle[0]) / frame.size;
    const v = (north - frame.middle[1]) / frame.size;
    if (Math.max(Math.abs(u), Math.abs(v)) > 3) return [NaN, NaN];
    const horner = (terms, x) => terms.reduceRight((sum, term) => sum * x + term, 0);
    return frame.polynomials.map((rows, axis) => (horner(rows.map((row) => horner(row, v)), u) - origin[axis]) / resolution + 0.5);
  }

  // The place in the planes, or -1.
  indexAt(column, row) {
    const x = Math.floor(column / SIDE);
    const y = Math.floor(row / SIDE);
    if (x !== this.lastX || y !== this.lastY) [this.lastX, this.lastY, this.lastTile] = [x, y, this.tileAt.get(x * 2 ** 26 + y)];
    if (this.lastTile === undefined) return -1;
    const { side, view } = this;
    return (this.lastTile * side + Math.floor((row - y * SIDE) / view.step)) * side + Math.floor((column - x * SIDE) / view.step);
  }

  interval(i) {
    return this.low ? [this.low[i], this.high[i]] : [this.mean[i] - Z90 * this.spread[i], this.mean[i] + Z90 * this.spread[i]];
  }

  chance(i, mappedThreshold) {
    return this.mean[i] === -Infinity ? 0 : this.service[i] * normal((this.mean[i] - mappedThreshold) / Math.max(this.spread[i], 1e-9));
  }

  // The index under each pixel of a tile and of one more row and column. Short runs of a row are straight on the map.
  indicesOver(west, north, metresAPixel) {
    const RUN = 32;
    const indices = new Int32Array((TILE + 1) ** 2);
    for (let y = 0; y <= TILE; y++) {
      const at = (x) => this.cellsOf(west + (x + 0.5) * metresAPixel, north - (y + 0.5) * metresAPixel);
      for (let start = 0, from = at(0); start < TILE; start += RUN) {
        const to = at(start + RUN);
        for (let x = 0; x <= RUN; x++) {
          indices[y * (TILE + 1) + start + x] = this.indexAt(from[0] + ((to[0] - from[0]) * x) / RUN, from[1] + ((to[1] - from[1]) * x) / RUN);
        }
        from = to;
      }
    }
    return indices;
  }
}

// As a pixel of an ImageData's words.
function pixelOf(color) {
  const rgb = parseInt(color.slice(1), 16);
  return (0xff000000 | ((rgb & 0xff) << 16) | (rgb & 0xff00) | (rgb >> 16)) >>> 0;
}

// A function from a value to its class's entry in `entries`, or to `none` where it is unknown.
function classing(breaks, entries, noService, none) {
  return (value) => {
    if (Number.isNaN(value)) return none;
    if (value === -Infinity) return noService;
    let place = 0;
    while (place < breaks.length && value > breaks[place]) place++;
    return entries[place];
  };
}

// A layer of canvases. `paint(context, place)` is given a tile's west, north and metres a pixel, and may keep things there.
const Painted = L.GridLayer.extend({
  initialize(paint, options) {
    this.paint = paint;
    L.setOptions(this, { minZoom: -30, maxZoom: 30, noWrap: false, ...options });
  },
  createTile(coords) {
    const canvas = Object.assign(document.createElement("canvas"), { width: TILE, height: TILE });
    const crs = this._map.options.crs;
    const corner = (x, y) => crs.transformation.untransform(L.point(x * TILE, y * TILE), crs.scale(coords.z));
    const [first, last] = [corner(coords.x, coords.y), corner(coords.x + 1, coords.y + 1)];
    canvas.place = { west: first.x, north: first.y, metresAPixel: (last.x - first.x) / TILE };
    this.paint(canvas.getContext("2d"), canvas.place);
    return canvas;
  },
  // The 180th meridian is crossed by counting on, so tiles must keep their own numbers.
  _wrapCoords: (coords) => coords,
  repaint() {
    for (const canvas of this.getContainer()?.querySelectorAll("canvas") ?? []) this.paint(canvas.getContext("2d"), canvas.place);
  },
});

// `colorOf(index)` gives a cell's pixel. With `passes(index)`, which is 1, 0 or NaN, the edge between the first two is drawn.
// Cells for which `isHatched(index)` holds get stripes, pale on dark colours and grey on light ones.
function paintCells(context, place, raster, colorOf, passes, edgeColor, isHatched) {
  if (place.raster !== raster) Object.assign(place, { raster, indices: raster.indicesOver(place.west, place.north, place.metresAPixel) });
  const image = context.createImageData(TILE, TILE);
  const pixels = new Uint32Array(image.data.buffer);
  const { indices } = place;
  for (let y = 0, last = -1, color = 0; y < TILE; y++) {
    for (let x = 0, at = y * (TILE + 1); x < TILE; x++, at++) {
      const i = indices[at];
      if (i < 0) continue;
      if (i !== last) [last, color] = [i, colorOf(i)];
      const isStripe = isHatched && color && (x + y) % 8 === 0 && isHatched(i);
      pixels[y * TILE + x] = isStripe ? ((color >>> 1) & 0x7f7f7f) + (Math.min(color & 0xff, (color >>> 8) & 0xff) > 190 ? 0xff505050 : 0xff808080) : color;
      if (!passes) continue;
      const differs = (other) => other >= 0 && other !== i && passes(other) + passes(i) === 1;
      if (differs(indices[at + 1]) || differs(indices[at + TILE + 1]) || (x > 0 && differs(indices[at - 1])) || (y > 0 && differs(indices[at - TILE - 1]))) {
        pixels[y * TILE + x] = edgeColor;
      }
    }
  }
  context.putImageData(image, 0, 0);
}

// Dark rims first, so that the dots of a route merge into one line.
function paintDots(context, place, raster, colorOf, radius) {
  const { middle, size } = raster.view.frame;
  const scale = size / place.metresAPixel;
  const [left, top] = [(middle[0] - place.west) / place.metresAPixel, (place.north - middle[1]) / place.metresAPixel];
  const dots = [];
  for (let i = 0; i < raster.logged.length; i++) {
    const [x, y] = [left + raster.east[i] * scale, top - raster.north[i] * scale];
    if (x > -8 && y > -8 && x < TILE + 8 && y < TILE + 8) dots.push([x, y, i]);
  }
  context.canvas.width = TILE; // clears it; on paper, Chromium lets clearRect erase the layers below too
  for (const isRim of [true, false]) {
    for (const [x, y, i] of dots) {
      context.fillStyle = isRim ? "#333" : colorOf(raster.logged[i]);
      context.beginPath();
      context.arc(x, y, radius + (isRim ? 0.7 : 0), 0, 2 * Math.PI);
      context.fill();
    }
  }
}
