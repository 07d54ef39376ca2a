"""Spherical meshes, resampling between them, rotations and patches."""
