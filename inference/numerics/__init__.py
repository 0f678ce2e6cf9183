"""Random numbers and samplers that know nothing of the IBP."""
