"""Readers: from a data set's files to examples."""
