"""How well a compiled graph does: layer by layer, as a guaranteed bound, and as the hardware worsens."""
