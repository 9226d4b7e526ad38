"""Training SAGS: anchors with features, an encoder over their neighbourhoods, and decoders that make the splats."""
