"""From a folder on disk to a repo on the Hub: which files go, and how they are committed and tagged."""
