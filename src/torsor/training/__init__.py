"""Training: batches, losses, optimisers, the step and the loop."""
