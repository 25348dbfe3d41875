"""Rewrites the reference, and the output under each example, of the named pages or of all."""

import sys
import tempfile
from pathlib import Path

from manual import examples, reference

reference.PAGE.write_text(reference.render_reference(), encoding="utf-8")
for page in [Path(name).resolve() for name in sys.argv[1:]] or examples.PAGES:
    with tempfile.TemporaryDirectory() as directory:
        page.write_text(examples.run_examples(page, Path(directory)), encoding="utf-8")
