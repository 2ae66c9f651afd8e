"""Speed and accuracy measurements. docs/performance.md and docs/results.md give the commands."""
