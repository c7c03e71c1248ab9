"""Explain a failure from its output and its exit status: scanner → symptoms → causes → report."""
