"""Several learners in one run: where each is, what they tell each other, and who is lost."""
