"""Row preparation: resolve the columns that the settings name, and normalize their values for the kernels.

`scan.prepare_scan` is the entry point. A task passes in a `factory.NormalizerFactory`, which declares its fields and
creates the `normalizer.RowNormalizer` that converts their values to the columns of `schema.PreparedSchema`.
"""
