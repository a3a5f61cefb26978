"""The application: its operations, its server and its front ends."""

from pathlib import Path

from evaluators.catalogue import add_catalogue

add_catalogue(Path(__file__).with_name("messages"))
