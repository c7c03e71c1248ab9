"""Explain a failure from its output: scanner → symptoms → causes. docs/explain.md describes the weighing."""
