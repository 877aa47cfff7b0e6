"""`Auto`: its candidates, and how it blends them."""
