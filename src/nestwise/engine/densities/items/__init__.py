"""The density of a person's answers to items."""
