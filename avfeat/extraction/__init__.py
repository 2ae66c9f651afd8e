"""From files to shards: the plan, the decoders, the networks' batches, and resuming."""
