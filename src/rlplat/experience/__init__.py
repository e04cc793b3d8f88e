"""From environments to batches: acting, collecting, rollouts and replay."""
