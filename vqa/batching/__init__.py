"""From examples to batches of tensors."""
