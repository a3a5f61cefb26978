"""Replace the personal data and credentials in live traffic with keyed substitutes of the same shape."""
