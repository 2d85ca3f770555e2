"""Users' own tables of questions, and the pictures that they name."""
