"""The only code that changes an environment, and takes changes back."""
