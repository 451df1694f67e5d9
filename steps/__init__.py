"""ZenML steps. They import torch and transformers as they run, so a cached run never does."""
