"""The way in through PYTHONPATH. The `sitecustomize` that this one hides is run too."""

import os
import sys

if sys.version_info >= (3, 6):  # noqa: UP036
    import _trvs_boot  # noqa: F401

_path, _self = sys.path[:], sys.modules.pop(__name__)
sys.path[:] = [entry for entry in _path if entry != os.path.dirname(__file__)]
try:
    __import__("sitecustomize")
except ImportError:
    sys.modules["sitecustomize"] = _self
finally:
    sys.path[:] = _path + [entry for entry in sys.path if entry not in _path]
