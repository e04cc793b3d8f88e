"""Acting, collecting, replay and the batches drawn from them."""
