"""Read API logs. Each vendor's entries become rows of the one `api_log` format."""
