"""What is to be trained: a model's shapes, a recipe, the goal, and the memory that they need."""
