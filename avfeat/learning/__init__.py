"""Training, adaptation, and runs."""
