"""Encoders, attention and memory: plain torch modules."""
