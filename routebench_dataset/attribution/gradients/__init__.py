"""What the gradient methods share: each example's loss, its gradient, and the products of those."""
