"""The far side of each socket, and shortcuts for driving the product."""
