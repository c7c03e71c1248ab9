"""Read a user's script, notebook or requirements file, without running it. A new format goes in reader.py."""
