"""Select rows for human review, store the reviews, and calibrate the judge with them."""
