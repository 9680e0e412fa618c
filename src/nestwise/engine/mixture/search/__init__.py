"""Finding a mixture's highest maximum."""
