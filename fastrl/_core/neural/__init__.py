"""Small dense networks, and the algorithms that learn with them."""
