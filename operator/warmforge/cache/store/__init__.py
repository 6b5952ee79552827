"""Cache entries on one disk."""
