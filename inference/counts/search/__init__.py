"""The search for the features of ``Counts``. Its steps need not leave the posterior invariant."""
