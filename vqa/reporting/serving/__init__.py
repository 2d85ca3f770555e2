"""What `vqa-serve` runs: a page for people and a JSON route for programs, on one model."""
