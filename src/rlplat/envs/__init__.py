"""The contract that every environment is stepped through, and what lifts simulators into it."""
