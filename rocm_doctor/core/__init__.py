"""Frozen values, and pure functions over them, that every part shares. Nothing here reads a user's file."""
