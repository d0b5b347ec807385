//! Limits on a statement's size and depth, since all that handles its tree recurses.
//!
//! The tokens are held to loose limits, under which the tree can be built, walked and dropped on a
//! large stack. The tree is then held to a depth that planning and execution take on any stack.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result, plan_datafusion_err};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Value, VisitorMut};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use futures::future::BoxFuture;

const MAX_BYTES: usize = 64 << 20;
const MAX_TOKENS: usize = 5_000_000;
const MAX_BRACKETS: usize = 50;
/// Of AND and OR, which are balanced and so add little depth.
const MAX_CONNECTIVES: usize = 5000;
/// Of other operators.
const MAX_DEPTH: usize = 200;
/// Of the forms that double the work of the parser, if it fails, or of DataFusion's checks.
const MAX_DOUBLINGS: usize = 12;
/// Of joins and set operations.
const MAX_JOINS: usize = 200;
pub(super) const PARSER_DEPTH: usize = MAX_CONNECTIVES + 4 * MAX_BRACKETS + MAX_DEPTH;
const LONGEST_UNBALANCED: usize = 40;
const STACK_BYTES: usize = 256 << 20;

fn over(limit: usize, what: &str) -> DataFusionError {
    plan_datafusion_err!("the statement is too complex: it has more than {limit} {what}")
}

fn check(count: usize, limit: usize, what: &str) -> Result<()> {
    if count > limit { Err(over(limit, what)) } else { Ok(()) }
}

pub(super) fn check_text(sql: &str) -> Result<()> {
    check(sql.len(), MAX_BYTES, "bytes")
}

/// Only address space is reserved, and a short statement needs none.
pub(super) async fn with_stack_for<T>(sql: &str, mut work: BoxFuture<'_, T>) -> T {
    let bytes = sql.len().saturating_mul(8 << 10).min(STACK_BYTES);
    std::future::poll_fn(|context| {
        stacker::maybe_grow(bytes, bytes + (8 << 20), || work.as_mut().poll(context))
    })
    .await
}

/// What lies above a token in the tree, within one pair of brackets.
#[derive(Clone, Copy, Default)]
struct Chain {
    connectives: usize,
    operators: usize,
    joins: usize,
    /// In the brackets around it.
    doublings: usize,
    /// Doublings that need no brackets.
    prefixes: usize,
    is_type: bool,
    lists_tables: bool,
}

fn keyword(token: Option<&TokenWithSpan>) -> Keyword {
    match token.map(|it| &it.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => Keyword::NoKeyword,
    }
}

/// The parser reads what follows such a word twice: for its own syntax, then as after any name.
fn is_tried_twice(word: Keyword) -> bool {
    use Keyword::*;
    let casts = [CAST, TRY_CAST, SAFE_CAST, CONVERT, TRY_CONVERT];
    let calls = [CEIL, FLOOR, EXTRACT, OVERLAY, POSITION, SUBSTR, SUBSTRING, TRIM];
    let others = [ARRAY, CASE, EXISTS, INTERVAL, MAP, MATCH, NOT, PRIOR, STRUCT];
    casts.contains(&word) || calls.contains(&word) || others.contains(&word)
}

pub(super) fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    use Keyword::*;
    check(tokens.len(), MAX_TOKENS, "tokens")?;
    let (mut outer, mut chain) = (Vec::<Chain>::new(), Chain::default());
    for (at, current @ TokenWithSpan { token, .. }) in tokens.iter().enumerate() {
        let [last, word, next] =
            [tokens[..at].last(), Some(current), tokens.get(at + 1)].map(keyword);
        let is_type = *token == Token::Lt && matches!(last, ARRAY | MAP | STRUCT);
        let opens = matches!(token, Token::LParen | Token::LBracket | Token::LBrace);
        let is_subquery = opens
            && matches!(next, SELECT | WITH)
            && !matches!(last, FROM | JOIN | USING | AS | ALL | UNION | INTERSECT | EXCEPT);
        let doubles = match token {
            _ if is_tried_twice(last) => !is_type && is_operand_start(last, token, word),
            _ => is_subquery,
        };
        let inner = Chain {
            doublings: chain.doublings + chain.prefixes + usize::from(doubles),
            is_type,
            ..Chain::default()
        };
        match (token, word) {
            _ if opens || is_type || word == CASE => {
                chain.operators += usize::from(*token == Token::LBracket);
                outer.push(std::mem::replace(&mut chain, inner));
            }
            (Token::RParen | Token::RBracket | Token::RBrace, _) | (_, END) => {
                chain = outer.pop().unwrap_or(chain);
            }
            (Token::Gt | Token::ShiftRight, _) if chain.is_type => {
                for _ in 0..token.to_string().len() {
                    chain = outer.pop().unwrap_or(chain);
                }
            }
            (Token::Comma, _) | (_, WHEN | THEN | ELSE) => {
                chain.joins += usize::from(chain.lists_tables && *token == Token::Comma);
                (chain.connectives, chain.operators, chain.prefixes) = (0, 0, 0);
            }
            (_, AND | OR) => {
                (chain.connectives, chain.operators, chain.prefixes) =
                    (chain.connectives + 1, 0, 0);
            }
            (_, JOIN | UNION | INTERSECT | EXCEPT | MINUS | PIVOT | UNPIVOT) => {
                (chain.joins, chain.operators) = (chain.joins + 1, 0);
            }
            _ => {
                chain.operators += 1;
                chain.prefixes += usize::from(doubles);
            }
        }
        chain.lists_tables = match word {
            FROM => last != DISTINCT,
            SELECT | WHERE | GROUP | ORDER | SET | WHEN | VALUES => false,
            _ => chain.lists_tables,
        };
        check(outer.len(), MAX_BRACKETS, "levels of brackets or CASE")?;
        let nested = "subqueries, casts and such forms inside one another";
        check(chain.doublings + chain.prefixes, MAX_DOUBLINGS, nested)?;
        check(chain.connectives, MAX_CONNECTIVES, "terms in a chain of AND and OR")?;
        check(chain.operators, 10 * MAX_DEPTH, "tokens in one term")?;
        check(chain.joins, MAX_JOINS, "joins or set operations in a chain")?;
    }
    Ok(())
}

/// Whether the parser would go on at `token` if `last` were a name.
fn is_operand_start(last: Keyword, token: &Token, word: Keyword) -> bool {
    match token {
        Token::LParen | Token::LBracket | Token::LBrace | Token::Plus | Token::Minus => true,
        _ => last == Keyword::INTERVAL && is_tried_twice(word),
    }
}

/// Balances chains of AND and of OR, and refuses what is still too deep.
#[derive(Default)]
pub(super) struct Shallow {
    depth: usize,
}

impl VisitorMut for Shallow {
    type Break = DataFusionError;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return ControlFlow::Break(over(MAX_DEPTH, "operators inside one another"));
        }
        balance(expr);
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Self::Break> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}

/// Keeps the order of the terms.
fn balance(expr: &mut Expr) {
    let Expr::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } = expr else {
        return;
    };
    let (chained, mut terms) = (op.clone(), Vec::new());
    let mut left_to_do = vec![std::mem::replace(expr, Expr::value(Value::Null))];
    while let Some(next) = left_to_do.pop() {
        match next {
            Expr::BinaryOp { left, op, right } if op == chained => {
                left_to_do.extend([*right, *left])
            }
            term => terms.push(term),
        }
    }
    let join = |left: Expr, right: Expr| Expr::BinaryOp {
        left: left.into(),
        op: chained.clone(),
        right: right.into(),
    };
    *expr = chain(terms, &join).unwrap_or(Expr::value(Value::Null));
}

/// Joins `terms` in order: a short chain as it is parsed, and a long one in halves.
pub(super) fn chain<T>(mut terms: Vec<T>, join: &impl Fn(T, T) -> T) -> Option<T> {
    if terms.len() <= LONGEST_UNBALANCED {
        return terms.into_iter().reduce(join);
    }
    let right = terms.split_off(terms.len() / 2);
    Some(join(chain(terms, join)?, chain(right, join)?))
}
