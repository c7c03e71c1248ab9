"""The report on a machine, or on many, in each of its forms."""
