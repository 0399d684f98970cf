"""Makes a launch's source from a kernel file: accessors, epilogues and the dialect."""
