//! Times each expression of `functions.txt` beside DataFusion's nearest, on one core.
//!
//! An argument runs only the expressions that contain it. The exit status is 1 if one misses the
//! target. Under `cargo test` each runs on a few rows, and its time does not count.

use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::utils::{find_aggregate_exprs, find_window_exprs};
use datafusion::physical_plan::collect;
use datafusion::prelude::{DataFrame, Expr, SessionConfig, SessionContext, col};
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion_spark_sql::{Binder, Scope, SparkDialect, Value, tokenize};

/// The most times as long as DataFusion's that a function may take.
const TARGET: f64 = 2.0;

/// The number of rows and of runs. `cargo bench` passes the flag.
static SIZE: LazyLock<(u32, usize)> =
    LazyLock::new(
        || if std::env::args().any(|it| it == "--bench") { (100_000, 7) } else { (10, 1) },
    );

/// The operands. `r` is a number that looks random, and each tenth `maybe` is NULL.
const COLUMNS: &str = "
    CAST(r % 1000 AS INT) AS key,
    CAST(r % 1000000 - 500000 AS INT) AS i,
    CAST(r % 9 + 1 AS INT) AS digit,
    CAST(nullif(r % 10, 0) AS INT) AS maybe,
    r AS big,
    r / 1000.0 AS x,
    sqrt(r) AS root,
    (r % 999 + 1) / 1000.0 AS fraction,
    CAST(r % 10000000 / 100.0 AS DECIMAL(12, 2)) AS price,
    r % 3 = 0 AS flag,
    concat(' Order ', r, ' of part-', r % 977, ',west ') AS note,
    concat('Größe ', r, ' für Teil-', r % 977) AS accented,
    concat('w', r % 5000) AS word,
    concat(r) AS numeral,
    concat(r / 1000.0) AS real_text,
    to_hex(r % 65536 + 65536 * 16) AS hex_text,
    encode(concat(r, 'abcdefghijkl'), 'base64pad') AS base64_text,
    CAST(concat('bytes ', r) AS BYTEA) AS bytes,
    CAST(CAST(r % 20000 AS INT) AS DATE) AS day,
    concat(CAST(CAST(r % 20000 AS INT) AS DATE)) AS day_text,
    arrow_cast(r * 800000, 'Timestamp(Microsecond, Some(\"+00:00\"))') AS at,
    to_char(to_timestamp_seconds(r), '%Y-%m-%d %H:%M:%S') AS at_text,
    CAST([r % 7, r % 11, r % 5, r % 13, r % 3] AS INT[]) AS ints,
    CAST([r % 17, r % 2, r % 19] AS INT[]) AS others,
    [concat('w', r % 7), concat('w', r % 11), 'last'] AS words,
    map([concat('a', r % 7), 'b', 'c'], [r, r % 7, r % 11]) AS pairs,
    named_struct('a', r, 'b', concat(r)) AS record";

struct Operands<'a>(&'a DFSchema, &'a ConfigOptions);

impl Scope for Operands<'_> {
    fn options(&self) -> &ConfigOptions {
        self.1
    }

    fn column(&self, path: &[Ident], _: bool) -> Result<Option<(Value, usize)>> {
        let field = self.0.field_with_unqualified_name(&path[0].value).ok();
        Ok(field.map(|field| (Value::new(col(field.name()), field), 1)))
    }
}

/// The best time of `expr` over `rows`, without planning. An aggregate is taken for each `key`.
async fn time(mut rows: DataFrame, expr: Expr) -> Result<Duration> {
    let (aggregates, windows) = (find_aggregate_exprs([&expr]), find_window_exprs([&expr]));
    if !aggregates.is_empty() {
        rows = rows.aggregate(vec![col("key")], aggregates)?;
    } else if !windows.is_empty() {
        rows = rows.window(windows)?;
    }
    let (state, plan) = rows.into_parts();
    let plan = LogicalPlanBuilder::from(plan).project([expr.alias("result")])?.build()?;
    let mut best = Duration::MAX;
    for _ in 0..SIZE.1 {
        let plan = state.create_physical_plan(&plan).await?;
        let start = Instant::now();
        collect(plan, state.task_ctx()).await?;
        best = best.min(start.elapsed());
    }
    Ok(best)
}

/// The nanoseconds for a row of Spark's expression, and of DataFusion's.
async fn compare(context: &SessionContext, spark: &str, nearest: &str) -> Result<[f64; 2]> {
    let (rows, config) = (context.table("operands").await?, context.copied_config());
    let syntax =
        Parser::new(&SparkDialect).with_tokens_with_locations(tokenize(spark)?).parse_expr();
    let ours = Binder::new(&Operands(rows.schema(), config.options()))?.value(&syntax?)?;
    let theirs = rows.parse_sql_expr(nearest)?;
    let times = [time(rows.clone(), ours.into_expr()).await?, time(rows, theirs).await?];
    Ok(times.map(|it| (it * 1000 / SIZE.0).as_nanos() as f64 / 1000.0))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let wanted = std::env::args().skip(1).find(|it| !it.starts_with("--")).unwrap_or_default();
    let config = SessionConfig::new().with_target_partitions(1);
    // A table's strings are not views.
    let config = config.set_bool("datafusion.sql_parser.map_string_types_to_utf8view", false);
    let context = SessionContext::new_with_config(config);
    let numbers = format!("SELECT value * 2654435761 % 2147483647 AS r FROM range({})", SIZE.0);
    let rows = context.sql(&format!("SELECT {COLUMNS} FROM ({numbers})")).await?.cache().await?;
    context.register_table("operands", rows.into_view())?;

    println!("|Expression|Nanoseconds a row|DataFusion's|Ratio|\n|-|-|-|-|");
    let mut ratios = Vec::new();
    let lines = include_str!("functions.txt").lines();
    for line in lines.filter(|it| !it.is_empty() && !it.starts_with('#') && it.contains(&wanted)) {
        let (spark, nearest) = line.split_once("  ~  ").unwrap_or((line, line));
        let times = compare(&context, spark, nearest).await;
        let [ours, theirs] = times.map_err(|error| error.context(line))?;
        println!("|`{spark}`|{ours:.1}|{theirs:.1}|{:.2}|", ours / theirs);
        ratios.push(ours / theirs);
    }
    ratios.sort_by(f64::total_cmp);
    let misses = ratios.iter().filter(|it| **it > TARGET).count();
    let median = ratios.get(ratios.len() / 2).unwrap_or(&f64::NAN);
    println!("\nOf {}, {misses} are over {TARGET}. The median is {median:.2}.", ratios.len());
    Ok(if misses == 0 || SIZE.1 == 1 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
