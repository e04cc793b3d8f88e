"""One file for each algorithm, and the classes that they extend."""
