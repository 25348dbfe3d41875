"""The base layer: settings, errors, limits, array primitives, parsing rules and the score histogram `Bins`."""
