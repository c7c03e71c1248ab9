"""Healing a user's job: which edits to try on it, which of them to keep, and what is left."""
