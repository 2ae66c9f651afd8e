"""One file a network. Each has `build(card, weights)`, which returns a module from raw input to features."""
