"""Sessions, and what runs their plans."""
