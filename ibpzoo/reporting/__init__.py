"""A fit in words and pictures: the summary, the plots and the report."""
