"""From SAGS anchors to splats: what training and playback share."""
