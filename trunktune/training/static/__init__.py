"""Run a GPU's training passes at a few fixed sizes, compiled and captured as CUDA graphs."""
