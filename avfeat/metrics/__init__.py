"""One file a protocol, and the statistics they share. Nothing here imports torch."""
