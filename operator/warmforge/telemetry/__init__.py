"""Logs, metrics, and the formatting of text for people."""
