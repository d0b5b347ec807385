//! Finds where a statement names tables, so that those names keep their letter case.
//!
//! Quoted names of columns are folded to lower case (see `names`). A table may be spelled as a column
//! is, and folded it would be another table.

use std::collections::HashSet;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::parser::{CopyToSource, Statement};
use datafusion::sql::sqlparser::ast::{self, Ident, ObjectName, TableFactor, VisitorMut};
use datafusion::sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::syntax::{self, Flow};

/// The quoted parts of the names of tables, views, CTEs and table aliases, with where they stand.
#[derive(Default)]
pub(super) struct TableNames {
    places: HashSet<(String, Span)>,
    names: HashSet<String>,
}

impl TableNames {
    pub(super) fn of(statement: &mut Statement) -> Result<Self> {
        let mut this = Self::default();
        if let Statement::CopyTo(copy) = statement
            && let CopyToSource::Relation(name) = &copy.source
        {
            this.add_name(name);
        }
        syntax::visit(statement, &mut this).map(|()| this)
    }

    /// Whether the first of `tokens` names a table, or qualifies a column with one.
    pub(super) fn is_first_of(&self, tokens: &[TokenWithSpan]) -> bool {
        let [TokenWithSpan { token: Token::Word(word), span }, rest @ ..] = tokens else {
            return false;
        };
        self.names.contains(&word.value)
            && (rest.first().is_some_and(|next| next.token == Token::Period)
                || self.places.contains(&(word.value.clone(), *span)))
    }

    fn add(&mut self, ident: &Ident) {
        if ident.quote_style.is_some() {
            self.places.insert((ident.value.clone(), ident.span));
            self.names.insert(ident.value.clone());
        }
    }

    fn add_name(&mut self, name: &ObjectName) {
        name.0.iter().filter_map(|part| part.as_ident()).for_each(|part| self.add(part));
    }
}

impl VisitorMut for TableNames {
    type Break = DataFusionError;

    fn pre_visit_statement(&mut self, statement: &mut ast::Statement) -> Flow {
        match statement {
            ast::Statement::CreateView(view) => self.add_name(&view.name),
            ast::Statement::Drop { names, .. } => names.iter().for_each(|name| self.add_name(name)),
            _ => {}
        }
        Flow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> Flow {
        query
            .with
            .iter()
            .flat_map(|with| &with.cte_tables)
            .for_each(|cte| self.add(&cte.alias.name));
        Flow::Continue(())
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> Flow {
        self.add_name(name);
        Flow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> Flow {
        if let TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::Function { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. }
        | TableFactor::NestedJoin { alias: Some(alias), .. } = factor
        {
            self.add(&alias.name);
        }
        Flow::Continue(())
    }
}
