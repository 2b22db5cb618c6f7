"""Checks, files and limits that every layer above the core needs."""
