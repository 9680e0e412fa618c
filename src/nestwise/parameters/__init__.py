"""The parameters as users name them, and their tie to the optimiser's coordinates."""
