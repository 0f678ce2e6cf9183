"""The choices that a model may leave until a fit's search has ended, as checkpoints name them."""

TAILS = "heavy_tails"
"""Whether the noise is Student's t."""

CELLS = "outliers"
"""Which cells are too far from the model's prediction to be believed."""

EDGES = "edges"
"""Whether features may hang over an item's edge."""

PRESENCE = "presence"
"""Whether every row of a table has every feature, as every person has every trait."""
