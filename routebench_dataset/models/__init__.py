"""Loading models and asking them. `load.load_model` gives any of them the interface in `base`."""
