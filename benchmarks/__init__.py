"""The scripts behind the results page of the manual."""
