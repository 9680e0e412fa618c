"""A number type with lanes, so that one kernel works on several small problems at once."""
