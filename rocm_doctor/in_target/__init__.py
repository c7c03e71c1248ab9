"""Code that runs in the examined interpreter: Python 3.8 and later, and nothing else of the doctor."""
