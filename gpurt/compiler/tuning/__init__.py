"""Times kernel variants, and keeps what was measured."""
