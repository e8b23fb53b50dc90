"""The files of a batch: prompts as people save them, and stored results."""
