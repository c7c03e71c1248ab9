"""One reader for each format. Each takes a Scope and an Excerpt, and is listed in ../reader.py."""
