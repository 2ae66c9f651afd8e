"""Highlight detectors: tensors in, tensors out."""
