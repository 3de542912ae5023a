"""`python -m keras_bert` is `keras-bert`."""

import sys

from keras_bert.commands import main

sys.exit(main())
