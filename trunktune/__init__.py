"""Fine-tune a causal language model, and say with evidence whether the result is better."""
