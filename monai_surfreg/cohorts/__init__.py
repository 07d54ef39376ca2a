"""Manifests, folder layouts, splits, pairs and the demo cohorts."""
