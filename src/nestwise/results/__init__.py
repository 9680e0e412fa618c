"""What every fit offers, whatever its model."""
