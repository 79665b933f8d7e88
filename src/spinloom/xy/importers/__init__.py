"""From a user's model, by way of ONNX, to a Network."""
