//! Parses `CREATE [OR REPLACE] TEMPORARY VIEW name [(columns)] USING format OPTIONS (...)`.

use datafusion::arrow::datatypes::Fields;
use datafusion::common::{Result, plan_err};
use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use iceberg_txn::arrow_field;

use super::Tokens;
use super::tokens::{Grammar, starts_with};
use super::types::TypeParser;
use super::words::{eat, expect, list, property};
use crate::error::{External, refuse, unsupported};
use crate::source::files::{FORMATS, FileSource};

#[derive(Debug)]
pub(in crate::sql) struct FileView {
    pub(in crate::sql) name: ObjectName,
    pub(in crate::sql) replaces: bool,
    pub(in crate::sql) source: FileSource,
}

/// Returns `None` for any other statement.
pub(super) fn parse(grammar: &Grammar, tokens: &Tokens) -> Result<Option<FileView>> {
    let is_word = |word, at: usize| starts_with(&tokens[at..], &[word]);
    let first = |word| (0..tokens.len()).find(|at| is_word(word, *at)).unwrap_or(usize::MAX);
    if !is_word("CREATE", 0) || first("VIEW") > 4 || first("USING") >= first("AS") {
        return Ok(None);
    }
    grammar.read(tokens[1..].to_vec(), |parser| view(grammar, parser)).map(Some)
}

fn view(grammar: &Grammar, parser: &mut Parser) -> Result<FileView> {
    let replaces = eat(parser, &["OR", "REPLACE"]);
    if !eat(parser, &["TEMP"]) {
        expect(parser, &["TEMPORARY"])?;
    }
    expect(parser, &["VIEW"])?;
    let (name, mut source) = (parser.parse_object_name(false)?, FileSource::default());
    if parser.consume_token(&Token::LParen) {
        source.columns = Some(columns(grammar, parser)?);
        parser.expect_token(&Token::RParen)?;
    }
    expect(parser, &["USING"])?;
    let format = parser.parse_object_name(false)?.to_string().to_lowercase();
    if !FORMATS.contains(&format.as_str()) {
        return unsupported(format!("a view USING {format}"));
    }
    expect(parser, &["OPTIONS"])?;
    let options = list(parser, property)?;
    for (nth, (key, value)) in options.iter().enumerate() {
        if options[..nth].iter().any(|(other, _)| other.eq_ignore_ascii_case(key)) {
            return plan_err!("the option {key} is given twice");
        } else if key.eq_ignore_ascii_case("path") {
            source.path.clone_from(value);
        } else if key.eq_ignore_ascii_case("schema") {
            refuse("the option schema", &[(source.columns.is_some(), "a list of columns")])?;
            source.columns =
                Some(grammar.read(grammar.tokenize(value)?, |it| columns(grammar, it))?);
        } else {
            source.options.push((key.clone(), value.clone()));
        }
    }
    if source.path.is_empty() {
        return plan_err!("a view USING {format} needs the option path");
    }
    Ok(FileView { name, replaces, source: FileSource { format: Some(format), ..source } })
}

fn columns(grammar: &Grammar, parser: &mut Parser) -> Result<Fields> {
    let mut types = TypeParser::new(grammar);
    let fields = types.parse_fields(parser)?;
    let is_required = fields.iter().any(|it| it.required);
    refuse(
        "a file's schema",
        &[(!types.defaults.is_empty(), "DEFAULT"), (is_required, "NOT NULL")],
    )?;
    fields.iter().map(|it| arrow_field(it).external()).collect()
}
