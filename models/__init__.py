"""One card a backbone or highlight model."""
