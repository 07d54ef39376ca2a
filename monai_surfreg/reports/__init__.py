"""Scores and summaries of results."""
