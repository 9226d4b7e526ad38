"""Cameras, rigid transforms and the Splats value."""
