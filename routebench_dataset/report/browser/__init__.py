"""The page of `routebench browse`. Its data travels in it as JSON, in the shapes that its scripts read."""
