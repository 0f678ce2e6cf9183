"""From draws to results: relabelling, diagnostics and predictions."""
