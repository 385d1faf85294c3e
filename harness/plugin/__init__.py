"""The suite under pytest. `options` is the module to load; it registers the rest."""
