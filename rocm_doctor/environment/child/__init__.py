"""Scripts that run in the examined interpreter: Python 3.8 and later, and no rocm_doctor imports."""
