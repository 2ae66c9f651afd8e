"""The built-in pipelines: each dataset's features and training settings, and the default."""
