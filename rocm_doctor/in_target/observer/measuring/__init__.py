"""Measure a job's training: its rows, passes, updates, saved weights and signs of life."""
