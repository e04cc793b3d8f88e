"""One file an algorithm, and the learner that trains any of them."""
