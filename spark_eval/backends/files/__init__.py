"""File listing and the pyarrow-based format readers, which run in this process or inside Spark tasks."""
