"""An abstract interpreter for the Python around the tensors."""
