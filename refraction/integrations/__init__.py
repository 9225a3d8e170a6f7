"""One thin module for each framework. Each needs its own extra, and this package imports none of them."""
