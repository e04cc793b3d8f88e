"""The learner: gradients, the guard, optimisers, compiled updates and averaging over ranks."""
