"""The Spark backend, classic and Connect. Elsewhere, only the catalog store and `ml.py` import PySpark."""
