"""Calls to the operating system: processes and their memory, our notebook's kernel, rights, folders and files."""
