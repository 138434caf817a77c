"""`sweep --check`: a few real steps, and what they say of the whole sweep."""
