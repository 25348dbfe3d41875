"""The execution backends: they open an input as a `Source`, which runs the engine's stages on its rows."""
