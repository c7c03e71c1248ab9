"""The examined environment as one value, and the means to question it, its machine and its indexes without change."""
