"""The interfaces of a model's parts, and the layers that several models share."""
