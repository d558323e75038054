"""Presenting profiles."""
