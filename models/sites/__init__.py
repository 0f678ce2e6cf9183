"""The NumPyro sites that several models' programs share."""
