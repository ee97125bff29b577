"""The saved file, its plain values and its migrations."""
