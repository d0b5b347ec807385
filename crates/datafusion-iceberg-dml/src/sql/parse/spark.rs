//! The statements and clauses of a Spark job that are not about rows, such as USE and CACHE TABLE.

use std::collections::HashSet;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, GroupByExpr, ObjectName,
    ObjectNamePart, OrderBy, OrderByExpr, OrderByKind, Query, Select, SetExpr, VisitorMut,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{Grammar, starts_with};
use super::visit::{Flow, flow};
use super::words::{eat, expect};
use super::{Statement, Tokens};
use crate::error::{refuse, unsupported};

#[derive(Debug)]
pub(in crate::sql) enum JobStatement {
    /// USE of a namespace or a catalog.
    Use {
        name: ObjectName,
        is_catalog: bool,
    },
    ShowNamespaces {
        catalog: Option<ObjectName>,
        pattern: Option<String>,
    },
    ShowTables {
        namespace: Option<ObjectName>,
        pattern: Option<String>,
    },
    ShowFunctions {
        pattern: Option<String>,
    },
    ShowPartitions(ObjectName),
    Describe {
        table: ObjectName,
        is_extended: bool,
    },
    /// A statement that only tunes Spark, such as CACHE TABLE. Its table must exist.
    NoEffect(Option<ObjectName>),
}

/// Gives a statement that DataFusion has under another name that name.
pub(super) fn respell(mut tokens: Tokens) -> Tokens {
    let keyword = |word| TokenWithSpan::wrap(Token::make_keyword(word));
    let names_namespace =
        |verb| ["NAMESPACE", "DATABASE"].iter().any(|it| starts_with(&tokens, &[verb, it]));
    let cached = [&["CACHE", "TABLE"][..], &["CACHE", "LAZY", "TABLE"]]
        .into_iter()
        .find(|it| starts_with(&tokens, it));
    if names_namespace("CREATE") || names_namespace("DROP") {
        tokens[1] = keyword("SCHEMA");
    } else if let Some(words) =
        cached.filter(|it| starts_with(tokens.get(it.len() + 1..).unwrap_or_default(), &["AS"]))
    {
        tokens.splice(..words.len(), ["CREATE", "TEMPORARY", "VIEW"].map(keyword));
    }
    tokens
}

/// Returns `None` for any other statement.
pub(super) fn parse(grammar: &Grammar, tokens: &Tokens) -> Result<Option<Statement>> {
    type Read = fn(&mut Parser) -> Result<JobStatement>;
    let forms: [(&[&str], Read); 15] = [
        (&["USE"], |parser| {
            let has_kind = matches!(parser.peek_nth_token_ref(1).token, Token::Word(_));
            let is_catalog = has_kind && eat(parser, &["CATALOG"]);
            let _ =
                has_kind && ["NAMESPACE", "SCHEMA", "DATABASE"].iter().any(|it| eat(parser, &[it]));
            Ok(JobStatement::Use { name: name(parser)?, is_catalog })
        }),
        (&["SET", "CATALOG"], |parser| {
            Ok(JobStatement::Use { name: name(parser)?, is_catalog: true })
        }),
        (&["SHOW", "NAMESPACES"], show_namespaces),
        (&["SHOW", "SCHEMAS"], show_namespaces),
        (&["SHOW", "DATABASES"], show_namespaces),
        (&["SHOW", "TABLES"], |parser| {
            listing(parser)
                .map(|(namespace, pattern)| JobStatement::ShowTables { namespace, pattern })
        }),
        (&["SHOW", "FUNCTIONS"], |parser| {
            listing(parser).map(|(_, pattern)| JobStatement::ShowFunctions { pattern })
        }),
        (&["SHOW", "PARTITIONS"], |parser| name(parser).map(JobStatement::ShowPartitions)),
        (&["DESCRIBE"], describe),
        (&["DESC"], describe),
        (&["REFRESH"], |parser| {
            eat(parser, &["TABLE"]);
            name(parser).map(Some).map(JobStatement::NoEffect)
        }),
        (&["CACHE", "TABLE"], cache),
        (&["CACHE", "LAZY", "TABLE"], cache),
        (&["UNCACHE", "TABLE"], |parser| {
            let must_exist = !eat(parser, &["IF", "EXISTS"]);
            Ok(JobStatement::NoEffect(Some(name(parser)?).filter(|_| must_exist)))
        }),
        (&["CLEAR", "CACHE"], |_| Ok(JobStatement::NoEffect(None))),
    ];
    let Some((words, read)) = forms.iter().find(|(words, _)| starts_with(tokens, words)) else {
        return Ok(None);
    };
    grammar.read(tokens[words.len()..].to_vec(), read).map(|it| Some(Statement::Job(it)))
}

fn name(parser: &mut Parser) -> Result<ObjectName> {
    Ok(parser.parse_object_name(false)?)
}

/// Parses `[{IN | FROM} name] [[LIKE] 'pattern']`.
fn listing(parser: &mut Parser) -> Result<(Option<ObjectName>, Option<String>)> {
    let within =
        (eat(parser, &["IN"]) || eat(parser, &["FROM"])).then(|| name(parser)).transpose()?;
    let has_pattern = eat(parser, &["LIKE"]) || parser.peek_token_ref().token != Token::EOF;
    Ok((within, has_pattern.then(|| parser.parse_literal_string()).transpose()?))
}

fn show_namespaces(parser: &mut Parser) -> Result<JobStatement> {
    listing(parser).map(|(catalog, pattern)| JobStatement::ShowNamespaces { catalog, pattern })
}

fn describe(parser: &mut Parser) -> Result<JobStatement> {
    let mut modifier =
        |word| parser.peek_nth_token_ref(1).token != Token::EOF && eat(parser, &[word]);
    modifier("TABLE");
    let is_extended = modifier("EXTENDED") || modifier("FORMATTED");
    Ok(JobStatement::Describe { table: name(parser)?, is_extended })
}

/// The only option is where Spark would keep the rows.
fn cache(parser: &mut Parser) -> Result<JobStatement> {
    let table = name(parser)?;
    if parser.peek_token_ref().token != Token::EOF {
        expect(parser, &["OPTIONS"])?;
        super::words::list(parser, super::words::property)?;
    }
    Ok(JobStatement::NoEffect(Some(table)))
}

/// In Spark's VALUES, a row that is just `struct(a, b)` or `(a, b)` has the columns `a` and `b`.
fn spread_rows(body: &mut SetExpr) -> Result<()> {
    fn members(cell: &Expr) -> Result<Option<Vec<Expr>>> {
        let member = |argument: &FunctionArg| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok(value.clone()),
            _ => unsupported("a struct with names as a row of VALUES"),
        };
        match cell {
            Expr::Nested(inner) => members(inner),
            Expr::Tuple(members) => Ok(Some(members.clone())),
            Expr::Function(Function { name, args: FunctionArguments::List(list), .. })
                if name.to_string().eq_ignore_ascii_case("struct") =>
            {
                list.args.iter().map(member).collect::<Result<_>>().map(Some)
            }
            _ => Ok(None),
        }
    }
    match body {
        SetExpr::SetOperation { left, right, .. } => spread_rows(left).and(spread_rows(right)),
        SetExpr::Values(values) => values.rows.iter_mut().try_for_each(|row| {
            if let [only] = &row.content[..]
                && let Some(cells) = members(only)?
            {
                row.content = cells;
            }
            Ok(())
        }),
        _ => Ok(()),
    }
}

/// Settles the clauses that tell Spark how to lay out rows, and the letter case of CTEs' names.
#[derive(Default)]
pub(super) struct SparkClauses {
    /// The names of the CTEs so far, in lower case.
    ctes: HashSet<String>,
}

impl VisitorMut for SparkClauses {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> Flow {
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            cte.alias.name.value = cte.alias.name.value.to_lowercase();
            self.ctes.insert(cte.alias.name.value.clone());
        }
        flow(spread_rows(&mut query.body))?;
        // These sort each partition. A total order is one of their possible results.
        if let (SetExpr::Select(select), None) = (query.body.as_ref(), &query.order_by) {
            let ascending = |expr: &_| OrderByExpr {
                expr: Clone::clone(expr),
                options: Default::default(),
                with_fill: None,
            };
            let keys = Vec::from_iter(
                select.cluster_by.iter().map(ascending).chain(select.sort_by.iter().cloned()),
            );
            query.order_by = (!keys.is_empty())
                .then_some(OrderBy { kind: OrderByKind::Expressions(keys), interpolate: None });
        }
        flow(refuse(
            "a query in Spark's dialect",
            &[(!query.pipe_operators.is_empty(), "a pipe operator")],
        ))
    }

    /// Which partition a row is in makes no difference to a result.
    fn pre_visit_select(&mut self, select: &mut Select) -> Flow {
        (select.cluster_by, select.distribute_by, select.sort_by) = Default::default();
        // The items are bound first, and would only report that there is no column `window`.
        let is_time_window = |key: &Expr| {
            let Expr::Function(call) = key else { return false };
            matches!(call.name.to_string().to_lowercase().as_str(), "window" | "session_window")
        };
        let has_windows = matches!(&select.group_by, GroupByExpr::Expressions(keys, _)
            if keys.iter().any(is_time_window));
        flow(refuse("GROUP BY", &[(has_windows, "Spark's window or session_window")]))
    }

    fn pre_visit_relation(&mut self, name: &mut ObjectName) -> Flow {
        if let [ObjectNamePart::Identifier(only)] = &mut name.0[..]
            && self.ctes.contains(&only.value.to_lowercase())
        {
            only.value = only.value.to_lowercase();
        }
        Flow::Continue(())
    }
}
