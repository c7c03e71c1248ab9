"""A job as the user's files describe it, and the places where they can be edited."""
