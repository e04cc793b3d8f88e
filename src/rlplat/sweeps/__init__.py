"""Many runs from one command: a grid or a search, here or through one of Hydra's launchers."""
