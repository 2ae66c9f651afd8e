"""Decoding, the clock, and cutting. Nothing here imports torch."""
