"""What a run on a GPU needs beyond one on a CPU: transfers, its generator and its arithmetic."""
