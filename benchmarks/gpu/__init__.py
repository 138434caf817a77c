"""`make gpu`: what can be checked only on a GPU."""
