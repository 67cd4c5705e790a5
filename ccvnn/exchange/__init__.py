"""Files that carry a computation elsewhere: bundles, safetensors and ONNX."""
