"""What the supervised models are given: labels, triplets, base codes and a basis."""
