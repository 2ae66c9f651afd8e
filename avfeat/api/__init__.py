"""The public functions. Each is a command of the same name."""
