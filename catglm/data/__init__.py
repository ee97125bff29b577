"""Clean columns, labels, and the sample of rows with their weights."""
