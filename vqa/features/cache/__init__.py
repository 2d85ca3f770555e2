"""The store of grids: shards on disk, and their readers."""
