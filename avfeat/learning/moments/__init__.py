"""The parts of the `moments` method: its inputs, the closed-form probe, and choosing windows."""
