import sys

from jaxreg.cli.main import main

sys.exit(main())
