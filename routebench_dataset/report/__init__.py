"""Tables, cards and pages, from stored results."""
