"""Load what the doctor knows: the compatibility tables, the tables for tutorials, and the recipes."""
