"""One file per network, or one package per track.

A network's `build(card, weights)` returns a module from raw pixels or samples to features. A track's `load` is
described in avfeat.extraction.tracks. `catalog` finds a feature's card, and `weights` its checkpoint.
"""
