"""Run a notebook as a job."""
