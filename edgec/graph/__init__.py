"""The model graph and its passes."""
