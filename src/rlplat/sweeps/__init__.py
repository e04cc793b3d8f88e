"""Many runs at once: launching, searching and comparing."""
