"""What is made of finished runs: comparisons, policies, exports and videos."""
