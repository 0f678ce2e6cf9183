"""The tests. This is a regular package, or one that a dependency installs would hide it."""
