"""The release number, on its own so that reading it imports nothing."""

VERSION = "0.2.0.dev0"
