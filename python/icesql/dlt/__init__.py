"""A dlt destination that loads Iceberg tables, with `append`, `replace` and `merge`.

import icesql.dlt
pipeline = dlt.pipeline("shop", destination=icesql.dlt.destination("warehouse"))
"""

from icesql.dlt._destination import destination

__all__ = ["destination"]
