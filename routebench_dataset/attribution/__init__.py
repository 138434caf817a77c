"""Which documents cause a run's answers: reference methods, and the ground truth by retraining."""
