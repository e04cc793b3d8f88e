"""The operating system, processes and devices. Nothing here knows of reinforcement learning."""
