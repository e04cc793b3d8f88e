"""Neural MMO 2.1.2. The modules that import it are loaded once `install` has made it importable."""
