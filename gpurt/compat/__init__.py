"""Look-alikes of other runtimes, so that changing one import moves a program to gpurt."""
