"""From a formula's text to design matrices."""
