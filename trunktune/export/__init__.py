"""A stored model as a folder that plain transformers serves."""
