"""Ways to run a backbone fast."""
