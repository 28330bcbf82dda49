import sys

from unchunk_bindings.cli import main

sys.exit(main())
