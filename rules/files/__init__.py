"""Rules that judge a user's script, notebook or requirements file."""
