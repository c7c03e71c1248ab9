"""Calls to the operating system: processes, folders, rights, and the files that the doctor writes."""
