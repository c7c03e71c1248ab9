"""Asks the indexes, through the doctor's own uv, for versions that fit. It changes no environment."""
