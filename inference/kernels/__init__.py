"""The moves and scans of the exact sweep."""
