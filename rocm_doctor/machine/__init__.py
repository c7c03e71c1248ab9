"""Diagnose a machine: probe it, judge it by the rules, compare it with others, and report it."""
