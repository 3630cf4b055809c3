"""Bundle generation, settings validation and packing, and the functions that bundle configs call."""
