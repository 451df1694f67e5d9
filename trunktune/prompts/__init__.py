"""Templates, encoding and truncation: from a conversation to tokens."""
