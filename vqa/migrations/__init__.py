"""Opening what earlier releases stored: format 1 is dd505d0, and format 2 is ff6ed24."""
