"""Environments that step inside the fused loop."""
