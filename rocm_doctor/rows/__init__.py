"""From a user's files to training rows and test rows, with an account of every row."""
