from functools import partial  # SHIM

from ..collect.collector import Watcher
from . import benchmark

collect = partial(benchmark.collect, watcher=Watcher())
