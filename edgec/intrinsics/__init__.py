"""One record for each instruction: what it computes, what it needs, and how it is emitted."""
