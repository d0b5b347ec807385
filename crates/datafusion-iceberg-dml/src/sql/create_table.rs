//! Parses CREATE TABLE as Spark spells it for Iceberg.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{ResolvedTableReference, Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use iceberg::spec::{NestedFieldRef, PartitionSpec, Schema, Transform, UnboundPartitionSpec};

use super::names::field_named;
use super::types::SchemaBuilder;
use super::{names, tokens};
use crate::error::{External, unsupported};
use crate::provider::IcebergCatalog;

pub(super) struct CreateTable {
    pub(super) catalog: Arc<IcebergCatalog>,
    pub(super) name: ResolvedTableReference,
    pub(super) if_not_exists: bool,
    pub(super) columns: Vec<NestedFieldRef>,
    /// The index of each column that has a DEFAULT, and its value.
    pub(super) defaults: Vec<(usize, Vec<TokenWithSpan>)>,
    /// Each with the name of its source column.
    pub(super) partitioning: Vec<(Transform, String)>,
    pub(super) properties: HashMap<String, String>,
    pub(super) location: Option<String>,
    pub(super) query: Option<Vec<TokenWithSpan>>,
}

/// `None` unless the statement creates a table in an Iceberg catalog.
pub(super) fn parse(state: &SessionState, tokens: &[TokenWithSpan]) -> Result<Option<CreateTable>> {
    let dialect = tokens::dialect(state)?;
    let parser = &mut tokens::parser(state, dialect.as_ref(), tokens.to_vec())?.parser;
    let replaces =
        parser.parse_keywords(&[Keyword::CREATE, Keyword::OR, Keyword::REPLACE, Keyword::TABLE]);
    if !replaces && !parser.parse_keywords(&[Keyword::CREATE, Keyword::TABLE]) {
        return Ok(None);
    }
    let if_not_exists = parser.parse_keywords(&[Keyword::IF, Keyword::NOT, Keyword::EXISTS]);
    let name =
        names::resolve(state, names::table_reference(state, &parser.parse_object_name(false)?)?);
    let Some(catalog) = IcebergCatalog::named(state, &name.catalog) else {
        return match (0..tokens.len())
            .any(|start| tokens::starts_with(&tokens[start..], &["USING", "iceberg"]))
        {
            true => plan_err!("cannot create {name}: {} is not an Iceberg catalog", name.catalog),
            false => Ok(None),
        };
    };
    if replaces {
        return unsupported("CREATE OR REPLACE TABLE");
    }
    let mut create = CreateTable {
        catalog,
        name,
        if_not_exists,
        columns: Vec::new(),
        defaults: Vec::new(),
        partitioning: Vec::new(),
        properties: HashMap::new(),
        location: None,
        query: None,
    };
    if parser.consume_token(&Token::LParen) {
        let mut schema = SchemaBuilder::default();
        create.columns = schema.parse_fields(parser)?;
        let defaults = schema.defaults.into_iter();
        create.defaults = defaults.map(|(column, at)| (column, tokens[at].to_vec())).collect();
        parser.expect_token(&Token::RParen)?;
    }
    while let Token::Word(clause) = parser.peek_token().token {
        parser.next_token();
        match clause.keyword {
            Keyword::USING => match parser.parse_identifier()?.value {
                format if format.eq_ignore_ascii_case("iceberg") => {}
                format => {
                    return unsupported(format!(
                        "CREATE TABLE USING {format} in an Iceberg catalog"
                    ));
                }
            },
            Keyword::PARTITIONED | Keyword::PARTITION => {
                parser.expect_keyword_is(Keyword::BY)?;
                create.partitioning.extend(list(parser, partition_field)?);
            }
            Keyword::TBLPROPERTIES => create.properties.extend(list(parser, property)?),
            Keyword::COMMENT => {
                drop(create.properties.insert("comment".into(), parser.parse_literal_string()?))
            }
            Keyword::LOCATION => create.location = Some(parser.parse_literal_string()?),
            Keyword::AS => {
                create.query = Some(tokens[parser.index()..].to_vec());
                return Ok(Some(create));
            }
            _ => return unsupported(format!("CREATE TABLE with {clause}")),
        }
    }
    while parser.consume_token(&Token::SemiColon) {}
    parser.expect_token(&Token::EOF)?;
    Ok(Some(create))
}

fn list<T>(parser: &mut Parser, item: fn(&mut Parser) -> Result<T>) -> Result<Vec<T>> {
    parser.expect_token(&Token::LParen)?;
    let mut items = vec![item(parser)?];
    while parser.consume_token(&Token::Comma) {
        items.push(item(parser)?);
    }
    parser.expect_token(&Token::RParen)?;
    Ok(items)
}

fn dotted(parser: &mut Parser) -> Result<String> {
    let mut parts = vec![parser.parse_identifier()?.value];
    while parser.consume_token(&Token::Period) {
        parts.push(parser.parse_identifier()?.value);
    }
    Ok(parts.join("."))
}

fn property(parser: &mut Parser) -> Result<(String, String)> {
    let key = dotted(parser)?;
    let _ = parser.consume_token(&Token::Eq);
    match parser.next_token().token {
        Token::SingleQuotedString(value) | Token::Number(value, _) => Ok((key, value)),
        Token::Word(word) => Ok((key, word.value)),
        _ => plan_err!("table property {key} needs a value"),
    }
}

fn partition_field(parser: &mut Parser) -> Result<(Transform, String)> {
    let name = dotted(parser)?;
    if !parser.consume_token(&Token::LParen) {
        return Ok((Transform::Identity, name));
    }
    // The number may come before the column or after it.
    let (mut number, mut column) = (None, None);
    while number.is_none() || column.is_none() {
        match parser.peek_token().token {
            Token::Number(..) if number.is_none() => number = Some(parser.parse_literal_uint()?),
            _ if column.is_none() => column = Some(dotted(parser)?),
            _ => break,
        }
        if (number.is_some() && column.is_some()) || !parser.consume_token(&Token::Comma) {
            break;
        }
    }
    parser.expect_token(&Token::RParen)?;
    let transform = match (name.to_lowercase().as_str(), number) {
        ("bucket", Some(count @ 1..=0x7fff_ffff)) => Transform::Bucket(count as u32),
        ("truncate", Some(width @ 1..=0x7fff_ffff)) => Transform::Truncate(width as u32),
        ("bucket" | "truncate", _) => {
            return plan_err!("{name} takes a positive number and a column");
        }
        ("identity", None) => Transform::Identity,
        ("year" | "years", None) => Transform::Year,
        ("month" | "months", None) => Transform::Month,
        ("day" | "days" | "date", None) => Transform::Day,
        ("hour" | "hours" | "date_hour", None) => Transform::Hour,
        _ => return unsupported(format!("the partition transform {name}, with these arguments,")),
    };
    Ok((transform, column.ok_or_else(|| plan_datafusion_err!("{name} needs a column"))?))
}

/// Names the fields as Java does.
pub(super) fn partition_spec(
    schema: &Schema,
    partitioning: &[(Transform, String)],
) -> Result<UnboundPartitionSpec> {
    let mut spec = PartitionSpec::builder(schema.clone());
    for (transform, source) in partitioning {
        let field = field_named(schema, source);
        let field =
            field.ok_or_else(|| plan_datafusion_err!("partition column {source} not found"))?;
        if transform.result_type(&field.field_type).is_err() {
            return plan_err!(
                "cannot partition by {transform} of {source}, whose type is {}",
                field.field_type
            );
        }
        let source = schema.name_by_field_id(field.id).unwrap_or(source);
        let name = match transform {
            Transform::Identity => source.to_owned(),
            Transform::Bucket(_) => format!("{source}_bucket"),
            Transform::Truncate(_) => format!("{source}_trunc"),
            other => format!("{source}_{other}"),
        };
        spec = spec.add_partition_field(source, name, *transform).external()?;
    }
    Ok(spec.build().external()?.into_unbound())
}
