"""Users' own tables of questions, and the images that they name."""
