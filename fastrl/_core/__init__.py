"""Every compiled kernel. Nothing here checks its input, imports Gymnasium or does I/O."""
