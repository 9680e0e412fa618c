"""Within, between and contextual effects."""
