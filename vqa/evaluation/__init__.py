"""From predictions to a split's scores and files."""
