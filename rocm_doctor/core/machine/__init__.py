"""The facts about a machine and its interpreter, and the readings of them that rules share."""
