"""What a fit says about the response: predictions, margins and odds ratios."""
