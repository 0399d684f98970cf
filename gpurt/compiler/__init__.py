"""Small passes that turn a Graph into a Plan. pipeline.py runs them in order."""
