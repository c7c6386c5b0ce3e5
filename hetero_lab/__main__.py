import os
import sys

# `python -m` puts the working folder first on the path, and it may hold a stranger's files.
if not sys.flags.safe_path and sys.path[0] != os.path.dirname(os.path.dirname(__file__)):
    del sys.path[0]

from hetero_lab.cli import main

main()
