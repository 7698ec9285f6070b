"""Random terms: each kind gives its columns of the design, and its effects' prior precision."""
