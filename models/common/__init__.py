"""What every model and part is built on."""
