"""Posing the photos of an object that turns in front of a still background."""
