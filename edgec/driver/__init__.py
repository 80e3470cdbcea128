"""Takes a source through every stage, to a `Library`."""
