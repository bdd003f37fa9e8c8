"""The closed set of primitives, and how every NumPy call on a stand-in comes down to them."""
