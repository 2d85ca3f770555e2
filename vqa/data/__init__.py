"""Data sets, vocabularies and batching."""
