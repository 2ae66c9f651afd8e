"""From scores to spans, reels and reports."""
