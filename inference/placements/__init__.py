"""Fast ways to place a feature in a row under each transformation."""
