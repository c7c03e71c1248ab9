"""The rendering of what workflows report and return, which the command line, the app and the API share."""
