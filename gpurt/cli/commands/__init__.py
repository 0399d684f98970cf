"""One module per command. Each imports numpy and the runtime only inside its functions."""
