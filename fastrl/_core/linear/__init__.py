"""Values that are linear in features, and the rules that learn them."""
