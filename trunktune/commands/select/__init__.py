"""`select`: choose the unlabelled records that are most worth labelling."""
