"""Running Lightning's Trainer."""
