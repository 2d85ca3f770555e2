"""The report of a sweep: run folders -> rows -> tables and plots -> Markdown, CSV, LaTeX and HTML."""
