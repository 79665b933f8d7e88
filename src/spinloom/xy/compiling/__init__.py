"""From a Network to a SpinGraph: calibration, gadgets, and one lowering each for ideal and noisy hardware."""
