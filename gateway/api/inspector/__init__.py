"""Shows a caller what the model sees and says: two routes, and a page that uses them."""
