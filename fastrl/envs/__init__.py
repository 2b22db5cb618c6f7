"""Every kind of env, in the form that the fused loop runs."""
