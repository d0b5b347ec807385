"""Runs random statements on icesql and on Spark, and holds both to a plain model of the rows.

`scenario` turns a seed into steps, each with the rows that the model expects after it. It needs
no engine. `runner` plays the steps. Spark may depart from the model only in the ways that
`faults` names, and icesql never, so wherever no fault is named the two engines agree.
"""

import sys
from pathlib import Path

# The cross-engine checks' modules import each other by bare name, as pytest lets them.
sys.path.append(str(Path(__file__).parents[1] / "sqllogictest" / "cross_engine"))
