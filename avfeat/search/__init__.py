"""Scorers, which turn a video into scores and moments, and the ranking of moments across videos."""
