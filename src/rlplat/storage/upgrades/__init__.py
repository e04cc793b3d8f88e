"""What earlier releases stored, changed into what this one would have stored, as it is read."""
