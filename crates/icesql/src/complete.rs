//! Tab completion of keywords, paths, and the names of tables, columns, functions and procedures.
//! Names are fetched on each press, so they are never stale.

use std::time::Duration;

use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;
use datafusion::common::config::ConfigEntry;
use datafusion::common::utils::quote_identifier;
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::SessionContext;
use datafusion_iceberg_dml::{IcebergSession, procedure_names};
use rustyline::Context;
use rustyline::completion::{Completer, FilenameCompleter, Pair};
use tokio::runtime::Handle;

use crate::session;

pub(crate) const KEYWORDS: [&str; 36] = [
    "ALTER",
    "ANALYZE",
    "BEGIN",
    "CALL",
    "COMMIT",
    "CREATE",
    "DELETE",
    "DESCRIBE",
    "DISTINCT",
    "DROP",
    "EXISTS",
    "EXPLAIN",
    "FROM",
    "GROUP",
    "INSERT",
    "INTO",
    "JOIN",
    "LIMIT",
    "MATCHED",
    "MERGE",
    "OPTIMIZE",
    "ORDER",
    "OVERWRITE",
    "PARTITIONED",
    "ROLLBACK",
    "SELECT",
    "SHOW",
    "SOURCE",
    "TABLE",
    "TBLPROPERTIES",
    "THEN",
    "UPDATE",
    "USING",
    "VALUES",
    "WHEN",
    "WHERE",
];
/// The words that a table name follows. No keywords are offered after them.
const BEFORE_TABLES: [&str; 9] =
    [r"\D", "DESCRIBE", "FROM", "INTO", "JOIN", "OPTIMIZE", "TABLE", "UPDATE", "USING"];
/// How long to wait for the catalog. The editor takes no input meanwhile.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Names {
    pub(crate) context: SessionContext,
    pub(crate) workers: Handle,
}

impl Names {
    /// The tables, namespaces and catalogs that can follow `qualifiers` and a dot.
    async fn within(&self, qualifiers: &[&str]) -> Vec<String> {
        let parts = qualifiers.iter().map(|part| quoted(&part.to_lowercase()));
        let within = match Vec::from_iter(parts).join(".") {
            name if name.is_empty() => name,
            name => format!(" IN {name}"),
        };
        let tables =
            self.column(&format!("SHOW TABLES{within}"), &["table_name", "tableName"]).await;
        let mut parents = self.column(&format!("SHOW SCHEMAS{within}"), &["namespace"]).await;
        if let (Ok(parents), []) = (&mut parents, qualifiers) {
            parents.extend(self.context.catalog_names());
        }
        let tables = tables.into_iter().flatten().map(|it| quoted(&it));
        let parents = parents.into_iter().flatten().map(|it| format!("{}.", quoted(&it)));
        tables.chain(parents).collect()
    }

    /// The columns of the tables in `statement`, or of the one that `qualifier` names there.
    async fn columns(&self, statement: &str, qualifier: Option<&str>) -> Vec<String> {
        let words = statement.split(|it: char| it.is_whitespace() || "(),;".contains(it));
        let words =
            Vec::from_iter(words.filter(|it| !it.is_empty() && !it.eq_ignore_ascii_case("AS")));
        let mut found = Vec::new();
        for (at, pair) in words.windows(2).enumerate() {
            let names = [pair[1].rsplit('.').next(), words.get(at + 2).copied()];
            let is_meant =
                |name: &str| names.iter().flatten().any(|it| it.eq_ignore_ascii_case(name));
            // A half-typed URL is not opened for this.
            if BEFORE_TABLES.contains(&pair[0].to_uppercase().as_str())
                && qualifier.is_none_or(is_meant)
                && !pair[1].contains("://")
                && let Ok(rows) =
                    self.context.iceberg_plan(&format!("SELECT * FROM {}", pair[1])).await
            {
                found.extend(rows.schema().fields().iter().map(|it| quoted(it.name())));
            }
        }
        found
    }

    async fn functions(&self) -> Vec<String> {
        let options = session::options(&self.context);
        let is_sparks =
            |it: &ConfigEntry| it.key == "iceberg.dialect" && it.value.as_deref() == Some("spark");
        let mut names = if options.entries().iter().any(is_sparks) {
            self.column("SHOW FUNCTIONS", &["function"]).await.unwrap_or_default()
        } else {
            [self.context.udfs(), self.context.udafs(), self.context.udwfs()]
                .into_iter()
                .flatten()
                .collect()
        };
        names.iter_mut().for_each(|name| name.push('('));
        names
    }

    /// What can follow the word `previous`, and then `qualifiers` with a dot after each.
    async fn candidates(
        &self,
        statement: &str,
        previous: &str,
        qualifiers: &[&str],
    ) -> Vec<String> {
        if previous == "CALL" {
            let prefix = if qualifiers.is_empty() { "system." } else { "" };
            return procedure_names().map(|name| format!("{prefix}{name}(")).collect();
        }
        let mut found = self.within(qualifiers).await;
        if !BEFORE_TABLES.contains(&previous) {
            found.extend(self.columns(statement, qualifiers.last().copied()).await);
            found.extend(KEYWORDS.map(String::from).into_iter().filter(|_| qualifiers.is_empty()));
            // No statement starts with a function.
            if qualifiers.is_empty() && !previous.is_empty() {
                found.extend(self.functions().await);
            }
        }
        found
    }

    /// `names` has what each dialect calls the column.
    async fn column(&self, sql: &str, names: &[&str]) -> Result<Vec<String>> {
        let batches = self.context.iceberg_sql(sql).await?.collect().await?;
        let columns =
            batches.iter().filter_map(|batch| names.iter().find_map(|it| batch.column_by_name(it)));
        let rows =
            columns.flat_map(|it| (0..it.len()).map(move |row| array_value_to_string(it, row)));
        Ok(rows.collect::<Result<_, _>>()?)
    }
}

/// Puts `name` in backticks, which both dialects take, if it needs quotes.
fn quoted(name: &str) -> String {
    if quote_identifier(name) == name {
        name.into()
    } else {
        format!("`{}`", name.replace('`', "``"))
    }
}

impl Completer for Names {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        let typed = &line[..at];
        if typed.matches('\'').count() % 2 == 1 {
            return FilenameCompleter::new().complete_path(line, at);
        }
        let before = typed.trim_end_matches(|c: char| c.is_alphanumeric() || "_.".contains(c));
        let mut qualifiers = Vec::from_iter(typed[before.len()..].split('.'));
        let start = qualifiers.pop().unwrap_or_default();
        let previous = before.split_whitespace().next_back().unwrap_or_default().to_uppercase();
        let names = self.candidates(line, &previous, &qualifiers);
        let names = async { tokio::time::timeout(LOOKUP_TIMEOUT, names).await };
        let mut found = self.workers.block_on(names).unwrap_or_default();
        found.retain(|it| it.trim_matches('`').to_lowercase().starts_with(&start.to_lowercase()));
        found.sort();
        found.dedup();
        let pair = |name: String| Pair { display: name.clone(), replacement: name };
        Ok((at - start.len(), found.into_iter().map(pair).collect()))
    }
}
