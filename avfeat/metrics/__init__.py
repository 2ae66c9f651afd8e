"""One file per protocol, and the statistics they share. Nothing here imports torch."""
