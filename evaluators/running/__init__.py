"""The run loop, which collects a target's answers and grades them. A sink supplies rows and stores results."""
