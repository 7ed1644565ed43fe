"""System identification in NumPy: small state-space models, fitted by prediction or simulation error."""
