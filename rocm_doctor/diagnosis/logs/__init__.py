"""Explain a failure from its output: scanner → clues → causes. docs/explain.md describes the weighing."""
