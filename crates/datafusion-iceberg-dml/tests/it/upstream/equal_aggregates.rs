//! Aggregates that turn out to be equal can be computed over grouping sets, and so can window
//! functions.

super::cases![
    (
        "SELECT max(1 + 1) + max(2) + grouping(k) AS n FROM (VALUES (1)) v (k)
         GROUP BY ROLLUP (k) ORDER BY n",
        Ok("4 | 5"),
        Err("__grouping_id"),
    ),
    (
        "SELECT lag(1 + 1) OVER (ORDER BY k) + lag(2) OVER (ORDER BY k) AS n
         FROM (VALUES (1), (2)) v (k) ORDER BY n LIMIT 1",
        Ok("4"),
        Err("WindowFunction"),
    )
];
