"""A run's folder, record, name and hardware."""
