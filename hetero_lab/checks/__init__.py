"""These modules check each layer against the layer to its left."""
