"""The optional parts of a model that take known inputs for each row, one in each file."""
