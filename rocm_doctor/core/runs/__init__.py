"""What was observed of a training run."""
