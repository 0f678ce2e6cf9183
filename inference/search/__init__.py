"""The warm-up's search for the main mode. Nothing in here leaves the posterior invariant."""
