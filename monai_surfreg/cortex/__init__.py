"""Phenotypes from cortical surfaces in plain torch: a SiT's preprocessing, and its fitting."""
