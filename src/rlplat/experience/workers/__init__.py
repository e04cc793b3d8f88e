"""What the workers of asynchronous agents run."""
