"""Session settings that change a query's plan or its dialect, and must not change its rows."""

from random import Random

Settings = tuple[tuple[str, str], ...]

PARTITIONS = "datafusion.execution.target_partitions"
SPARK_DIALECT = ("iceberg.dialect", "spark")

# How often to depart from the default, and the values to choose from. Several of the switches turn
# on an optimizer rule that is off by default.
_CHOICES: dict[str, tuple[float, tuple[object, ...]]] = {
    PARTITIONS: (1, (1, 2, 4, 7)),
    "datafusion.execution.batch_size": (0.5, (1, 2, 3, 5)),
    "datafusion.execution.collect_statistics": (0.1, (False,)),
    "datafusion.execution.hash_join_buffering_capacity": (0.1, (1024,)),
    "datafusion.execution.parquet.pushdown_filters": (0.25, (True,)),
    "datafusion.execution.skip_partial_aggregation_probe_rows_threshold": (0.1, (2,)),
    "datafusion.optimizer.enable_unions_to_filter": (0.35, (True,)),
    "datafusion.optimizer.enable_window_topn": (0.35, (True,)),
    "datafusion.optimizer.filter_null_join_keys": (0.15, (True,)),
    "datafusion.optimizer.hash_join_inlist_pushdown_max_size": (0.15, (0,)),
    "datafusion.optimizer.prefer_existing_sort": (0.1, (True,)),
    "datafusion.optimizer.repartition_file_min_size": (0.25, (1,)),
    # Every hash join then spills.
    "iceberg.buffer_size": (0.25, (100,)),
}
_BROADCAST_LIMITS = (
    "datafusion.optimizer.hash_join_single_partition_threshold",
    "datafusion.optimizer.hash_join_single_partition_threshold_rows",
)


def random_settings(random: Random) -> Settings:
    chosen = [
        (key, str(random.choice(values)).lower())
        for key, (share, values) in _CHOICES.items()
        if random.random() < share
    ]
    if random.random() < 0.4:
        chosen += [(key, "0") for key in _BROADCAST_LIMITS]
    if random.random() < 0.5:
        chosen.append(SPARK_DIALECT)
    return tuple(chosen)


def set_statements(old: Settings, new: Settings) -> list[str]:
    """Returns the statements that take a session from `old` to `new`."""
    resets = [f"RESET {key}" for key, _ in old if key not in dict(new)]
    return resets + [f"SET {it[0]} = {it[1]}" for it in new if it not in old]
