"""TFLite models, and Samsung ONE's Circle and nnpackage, which extend them."""
