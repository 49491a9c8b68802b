"""posert against what a user could assemble from stock tools. Run `python -m benchmarks`."""

import os
import sys

# Neither peer may report usage to its maker.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
