"""Rules that judge what was observed in a training run."""
