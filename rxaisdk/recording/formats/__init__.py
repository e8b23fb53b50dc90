"""The kinds of file that a recording is read from."""
