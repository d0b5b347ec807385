//! Parses operands: literals, names, CASE, CAST, subqueries and lambdas, and what follows one, such
//! as `.member`, `[key]` or `::type`.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{
    AccessExpr, CaseWhen, CastKind, DataType, Expr, Ident, LambdaFunction, LambdaFunctionParameter,
    LambdaSyntax, OneOrManyWithParens, Subscript, TypedString, Value,
};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::{Parsed, calls, eat, expect, is_word, types};

/// The words that end a clause, and so cannot start an operand.
const RESERVED: &str = "SELECT FROM WHERE WHEN THEN ELSE UNION HAVING";

/// The types that a string may follow, to make a literal.
const LITERAL_TYPES: &str =
    "DATE TIME TIMESTAMP TIMESTAMP_LTZ TIMESTAMP_NTZ TIMESTAMPTZ TIMESTAMP_NS TIMESTAMPTZ_NS";

pub(super) fn operand(parser: &mut Parser) -> Parsed<Expr> {
    let mut expr = primary(parser)?;
    loop {
        let access = match parser.peek_tokens_ref().map(|it| &it.token) {
            [Token::Period, Token::Word(_)] => {
                parser.advance_token();
                AccessExpr::Dot(Expr::Identifier(parser.parse_identifier()?))
            }
            [Token::LBracket, _] => {
                parser.advance_token();
                let index = parser.parse_expr()?;
                parser
                    .expect_token(&Token::RBracket)
                    .map(|_| AccessExpr::Subscript(Subscript::Index { index }))?
            }
            [Token::DoubleColon, _] => {
                parser.advance_token();
                expr = cast(CastKind::DoubleColon, expr, types::parse(parser)?);
                continue;
            }
            _ if is_word(parser.peek_token_ref(), "COLLATE") => {
                parser.advance_token();
                expr = Expr::Collate {
                    expr: expr.into(),
                    collation: parser.parse_object_name(false)?,
                };
                continue;
            }
            _ => return Ok(expr),
        };
        expr = Expr::CompoundFieldAccess { root: expr.into(), access_chain: vec![access] };
    }
}

fn cast(kind: CastKind, expr: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind, expr: expr.into(), data_type, array: false, format: None }
}

pub(super) fn is_string(token: &Token) -> bool {
    matches!(token, Token::SingleQuotedString(_) | Token::DoubleQuotedString(_))
}

/// Strings in a row are one.
fn string(parser: &mut Parser) -> Value {
    let mut value = Value::Null;
    while let Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) =
        &parser.peek_token_ref().token
    {
        value = match (value, &parser.peek_token_ref().token) {
            (Value::SingleQuotedString(start) | Value::DoubleQuotedString(start), _) => {
                Value::SingleQuotedString(start + text)
            }
            (_, Token::DoubleQuotedString(_)) => Value::DoubleQuotedString(text.clone()),
            _ => Value::SingleQuotedString(text.clone()),
        };
        parser.advance_token();
    }
    value
}

fn primary(parser: &mut Parser) -> Parsed<Expr> {
    let [next, after] = parser.peek_tokens_ref();
    let (span, opens) = (next.span, after.token == Token::LParen);
    let value = match (&next.token, &after.token) {
        (token, _) if is_string(token) => return Ok(Expr::Value(string(parser).with_span(span))),
        (Token::LParen, _) => return bracketed(parser),
        (Token::Minus, Token::Number(digits, _)) => Value::Number(format!("-{digits}"), false),
        (Token::Word(_), Token::Arrow) => return lambda(parser, 1, 0),
        (Token::Word(_), Token::SingleQuotedString(digits)) if is_word(next, "X") => {
            Value::HexStringLiteral(digits.clone())
        }
        (Token::Word(_), _) if is_word(next, LITERAL_TYPES) && is_string(&after.token) => {
            let data_type = types::parse(parser)?;
            let value = parser.parse_value()?;
            return Ok(Expr::TypedString(TypedString {
                data_type,
                value,
                uses_odbc_syntax: false,
            }));
        }
        (Token::Word(_), _) if is_word(next, "INTERVAL") && types::starts_amount(parser, 1) => {
            return types::interval(parser);
        }
        (Token::Word(_), _) if is_word(next, "CASE") => return case(parser),
        (Token::Word(_), _) if is_word(next, "CAST TRY_CAST") && opens => {
            let kind = if is_word(next, "CAST") { CastKind::Cast } else { CastKind::TryCast };
            (0..2).for_each(|_| parser.advance_token());
            let expr = parser.parse_expr()?;
            let to = expect(parser, "AS").and_then(|()| types::parse(parser))?;
            return parser.expect_token(&Token::RParen).map(|_| cast(kind, expr, to));
        }
        (Token::Word(_), _) if is_word(next, "EXISTS") && opens && starts_query_at(parser, 2) => {
            (0..2).for_each(|_| parser.advance_token());
            let subquery = parser.parse_query()?;
            return parser
                .expect_token(&Token::RParen)
                .map(|_| Expr::Exists { subquery, negated: false });
        }
        (Token::Word(_), _) if !is_word(next, "NULL TRUE FALSE") && !is_word(next, RESERVED) => {
            return named(parser);
        }
        (
            Token::Word(_)
            | Token::Number(..)
            | Token::HexStringLiteral(_)
            | Token::Placeholder(_)
            | Token::Colon,
            _,
        ) if !is_word(next, RESERVED) => {
            return parser.parse_value().map(Expr::Value);
        }
        _ => return parser.expected_ref("an expression", next),
    };
    (0..2).for_each(|_| parser.advance_token());
    Ok(Expr::Value(value.with_span(span)))
}

/// Parses a name, which may have several parts, or a call.
fn named(parser: &mut Parser) -> Parsed<Expr> {
    let mut parts = vec![parser.parse_identifier()?];
    while let [Token::Period, Token::Word(_)] = parser.peek_tokens_ref().map(|it| &it.token) {
        parser.advance_token();
        parts.push(parser.parse_identifier()?);
    }
    Ok(match parts.len() {
        _ if parser.consume_token(&Token::LParen) => calls::parse(parser, parts)?,
        1 => Expr::Identifier(parts.remove(0)),
        _ => Expr::CompoundIdentifier(parts),
    })
}

/// Parses a lambda of `count` parameters, with `brackets` of 1 or 0 around them.
fn lambda(parser: &mut Parser, count: usize, brackets: usize) -> Parsed<Expr> {
    let mut parameters = Vec::new();
    for _ in 0..count {
        (0..brackets).for_each(|_| parser.advance_token());
        parameters
            .push(LambdaFunctionParameter { name: parser.parse_identifier()?, data_type: None });
    }
    (0..=brackets).for_each(|_| parser.advance_token());
    let (params, body) = (OneOrManyWithParens::Many(parameters), parser.parse_expr()?.into());
    Ok(Expr::Lambda(LambdaFunction { params, body, syntax: LambdaSyntax::Arrow }))
}

/// Parses what starts with a bracket: a subquery, a lambda, a row, or one expression.
fn bracketed(parser: &mut Parser) -> Parsed<Expr> {
    let token = |at: usize| &parser.peek_nth_token_ref(at).token;
    let is_parameter = |nth: &usize| {
        matches!(
            (token(2 * nth), token(2 * nth + 1)),
            (Token::LParen | Token::Comma, Token::Word(_))
        )
    };
    let count = (0..4).take_while(is_parameter).count();
    if count > 0 && [token(2 * count), token(2 * count + 1)] == [&Token::RParen, &Token::Arrow] {
        return lambda(parser, count, 1);
    }
    parser.advance_token();
    let expr = if starts_query(parser) {
        Expr::Subquery(parser.parse_query()?)
    } else {
        match parser.parse_comma_separated(aliased)? {
            mut only if only.len() == 1 && !matches!(only[0], Expr::Named { .. }) => {
                Expr::Nested(only.remove(0).into())
            }
            several => Expr::Tuple(several),
        }
    };
    parser.expect_token(&Token::RParen).map(|_| expr)
}

/// Parses a member of a row or a struct: `value [AS name]`.
pub(super) fn aliased(parser: &mut Parser) -> Parsed<Expr> {
    let expr = parser.parse_wildcard_expr()?;
    let name: Option<Ident> = eat(parser, "AS").then(|| parser.parse_identifier()).transpose()?;
    Ok(match name {
        Some(name) => Expr::Named { expr: expr.into(), name },
        None => expr,
    })
}

/// Whether a query comes next, and not an expression that starts with a subquery.
pub(super) fn starts_query(parser: &Parser) -> bool {
    starts_query_at(parser, 0)
}

fn starts_query_at(parser: &Parser, skipped: usize) -> bool {
    // Unlike `peek_nth_token`, this takes constant time.
    let token = |at: usize| parser.token_at(parser.index() + skipped + at);
    let mut open = (0..).take_while(|at| token(*at).token == Token::LParen).count();
    let is_values = is_word(token(open), "VALUES") && token(open + 1).token == Token::LParen;
    if !is_word(token(open), "SELECT WITH FROM") && !is_values {
        return false;
    }
    // After each of the leading brackets has closed, the query must end or go on.
    let (mut depth, mut at) = (open, open);
    while open > 0 && token(at).token != Token::EOF {
        depth = depth + usize::from(token(at).token == Token::LParen)
            - usize::from(token(at).token == Token::RParen);
        at += 1;
        if depth < open {
            if token(at).token != Token::RParen
                && !is_word(token(at), "UNION EXCEPT INTERSECT MINUS ORDER LIMIT")
            {
                return false;
            }
            open = depth;
        }
    }
    true
}

fn case(parser: &mut Parser) -> Parsed<Expr> {
    let case_token = AttachedToken(parser.next_token());
    let has_operand = !is_word(parser.peek_token_ref(), "WHEN");
    let operand = has_operand.then(|| parser.parse_expr().map(Box::new)).transpose()?;
    let mut conditions = Vec::new();
    while conditions.is_empty() || is_word(parser.peek_token_ref(), "WHEN") {
        let condition = expect(parser, "WHEN").and_then(|()| parser.parse_expr())?;
        conditions.push(CaseWhen {
            condition,
            result: expect(parser, "THEN").and_then(|()| parser.parse_expr())?,
        });
    }
    let else_result = eat(parser, "ELSE").then(|| parser.parse_expr().map(Box::new)).transpose()?;
    expect(parser, "END")?;
    let end_token = AttachedToken(parser.get_current_token().clone());
    Ok(Expr::Case { case_token, end_token, operand, conditions, else_result })
}
