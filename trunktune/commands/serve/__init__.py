"""What `serve` does: batching, routing to a fallback, OpenAI's protocol and following a stage."""
