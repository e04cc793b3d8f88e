"""One adapter a library, and the built-in tasks."""
