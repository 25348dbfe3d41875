"""The `local` route, which runs stages on the threads of this process and needs no JVM."""
