"""The datasets as the commands need them: loaded from a release or made on the spot, and verified."""
