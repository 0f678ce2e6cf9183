"""A fit as one HTML page. Users' names reach it only as text, which the templates escape."""
