-- Applies a batch of change-data-capture events to an Iceberg table.

DROP TABLE IF EXISTS customers;

CREATE TABLE customers (id BIGINT NOT NULL, name STRING, plan STRING, version BIGINT)
USING iceberg PARTITIONED BY (bucket(4, id));

INSERT INTO customers VALUES
  (1, 'Acme', 'free', 1),
  (2, 'Globex', 'team', 1),
  (3, 'Initech', 'team', 5),
  (4, 'Umbrella', 'free', 1);

-- Any table, view or file such as 'events.parquet' can be the source.
MERGE INTO customers AS t
USING (
  -- A key may change several times in one batch: its last event wins.
  SELECT * FROM (
    SELECT *, row_number() OVER (PARTITION BY id ORDER BY version DESC) AS age
    FROM (VALUES
      ('update', 1, 'Acme', 'team', 2),
      ('update', 1, 'Acme', 'enterprise', 3),
      ('delete', 2, NULL, NULL, 2),
      ('update', 3, 'Initech', 'free', 4), -- Late: the table has a newer version.
      ('insert', 5, 'Hooli', 'free', 1)
    ) AS events (op, id, name, plan, version)
  ) WHERE age = 1
) AS s
ON t.id = s.id
WHEN MATCHED AND s.version > t.version AND s.op = 'delete' THEN DELETE
WHEN MATCHED AND s.version > t.version THEN UPDATE SET *
WHEN NOT MATCHED AND s.op <> 'delete' THEN INSERT *;

SELECT * FROM customers ORDER BY id;
