"""What a choice model is fitted for: responses to change, welfare, and a test of its form."""
