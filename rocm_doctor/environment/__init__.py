"""The examined environment as one value, and the means to question it. Nothing here changes it."""
