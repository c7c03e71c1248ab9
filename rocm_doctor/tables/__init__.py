"""Load what the doctor knows: the compatibility tables, those of packages and trainer arguments, and the recipes."""
