"""Neural MMO 2.1.2. Only `world` imports the simulator, once `install` has made it importable."""
