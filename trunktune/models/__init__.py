"""Loading, adapting and exporting weights."""
