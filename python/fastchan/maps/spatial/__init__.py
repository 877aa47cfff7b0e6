"""Positions: their checks, grids, the KD-tree, cell sizes and projections."""
