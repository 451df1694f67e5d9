"""Store the library's folders as ZenML artifacts."""
