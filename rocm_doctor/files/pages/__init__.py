"""Tutorials as they are pasted from web pages: where their code is, and a copy of it that can be run."""
