//! The wildcards of a path, as in Hadoop and Spark: `*`, `?`, `[...]` and `{a,b}`.

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use glob::Pattern;

use crate::error::unsupported;

const MAX_ALTERNATIVES: usize = 10_000;

/// What one level of a path must match: any of these.
#[derive(Clone, Debug)]
pub(super) struct Level(Vec<Pattern>);

impl Level {
    pub(super) fn matches(&self, name: &str) -> bool {
        self.0.iter().any(|it| it.matches(name))
    }

    pub(super) fn is_hidden(&self) -> bool {
        self.0.iter().any(|it| it.as_str().starts_with(['_', '.']))
    }
}

/// Splits `path` before its first level that has a wildcard. Errors call it `location`.
pub(super) fn split_patterns<'a>(location: &str, path: &'a str) -> Result<(&'a str, Vec<Level>)> {
    let first =
        path.find(['*', '?', '[']).into_iter().chain(choice(path).map(|it| it.0.len())).min();
    let fixed = first.map(|at| path[..at].rfind('/').map_or(0, |at| at + 1));
    let (prefix, rest) = path.split_at(fixed.unwrap_or(path.len()));
    if rest.contains("**") {
        return unsupported(format!(
            "{location}: a pattern with **, rather than a * for each level,"
        ));
    } else if rest.split('/').any(|it| it.matches('{').count() != it.matches('}').count()) {
        return unsupported(format!("{location}: a choice in braces that spans levels"));
    }
    let level = |text: &str| {
        let (mut pending, mut patterns) = (vec![text.to_owned()], Vec::new());
        while let Some(text) = pending.pop() {
            match choice(&text) {
                Some((before, all, after)) => {
                    pending.extend(all.split(',').map(|it| [before, it, after].concat()))
                }
                None => patterns.push(
                    Pattern::new(&text)
                        .map_err(|error| plan_datafusion_err!("{location}: {error}"))?,
                ),
            }
            if pending.len() + patterns.len() > MAX_ALTERNATIVES {
                return plan_err!("{location}: its braces give over {MAX_ALTERNATIVES} choices");
            }
        }
        Ok(Level(patterns))
    };
    Ok((prefix, rest.split('/').filter(|it| !it.is_empty()).map(level).collect::<Result<_>>()?))
}

/// What stands before, within and after the first innermost braces that have a comma.
fn choice(text: &str) -> Option<(&str, &str, &str)> {
    text.match_indices('}').find_map(|(end, _)| {
        let (before, within) = text[..end].rsplit_once('{')?;
        (within.contains(',') && !within.contains('}')).then(|| (before, within, &text[end + 1..]))
    })
}
