"""The commands: the only code that sees Hydra's config."""
