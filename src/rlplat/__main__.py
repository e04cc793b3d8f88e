import sys

from rlplat.cli.main import main

sys.exit(main())
