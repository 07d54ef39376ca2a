"""Voxel grids, sampling, filters and displacement fields."""
