"""Matrix products and other sums of products, and distances of vectors."""
