"""From facts to causes: of a machine, of the files that a user is about to run, and of a log."""
