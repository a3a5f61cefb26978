"""The `gradebot` command. Its modules import the operations lazily, to keep --help fast."""
