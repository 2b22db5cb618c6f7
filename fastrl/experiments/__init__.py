"""Many runs at once, pictures of them, and the command line."""
