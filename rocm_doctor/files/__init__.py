"""Read a user's files as one job, without running them, and correct them. A new format goes in formats/."""
