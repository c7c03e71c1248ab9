"""Ranks the torch builds for a machine from the tables alone. It is as pure as the rules, which use it."""
