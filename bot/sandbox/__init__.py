"""A local fake of Slack. It implements the part of the wire protocol that the unmodified bot uses."""
