"""The release. Generated files and the wheel take it from here."""

VERSION = "0.1.0"
