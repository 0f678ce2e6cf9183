"""What a model must supply to the kernels, and the values that they pass around."""
