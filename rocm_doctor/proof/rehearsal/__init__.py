"""Run a user's own job with the observer in it: briefly and without a trace, or for real."""
