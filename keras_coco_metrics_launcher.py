"""Starts the command."""
