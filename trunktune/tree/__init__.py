"""Token trees: merging, attention, log-probabilities and generation."""
