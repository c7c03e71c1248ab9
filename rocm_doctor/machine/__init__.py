"""Diagnose a machine: probe it, judge it by the rules, and compare it with others."""
