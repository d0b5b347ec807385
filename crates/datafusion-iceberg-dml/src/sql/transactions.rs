//! BEGIN, COMMIT, ROLLBACK, savepoints and SET TRANSACTION.

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::words::{eat, end, expect, expected};
use super::{names, tokens};
use crate::session::{Activity, Level, Modes, OpenTransaction};

const STARTS: [&[&str]; 9] = [
    &["BEGIN"],
    &["START"],
    &["SET", "TRANSACTION"],
    &["COMMIT"],
    &["END"],
    &["ROLLBACK"],
    &["ABORT"],
    &["SAVEPOINT"],
    &["RELEASE"],
];

enum Control {
    Begin(Modes),
    Set(Modes),
    Commit,
    RollBack,
    Save(String),
    RollBackTo(String),
    Release(String),
}

pub(super) fn is_control(tokens: &[TokenWithSpan]) -> bool {
    STARTS.iter().any(|words| tokens::starts_with(tokens, words))
}

pub(super) async fn run(
    context: &SessionContext,
    state: &SessionState,
    tokens: &[TokenWithSpan],
) -> Result<()> {
    let (open, activity) = (OpenTransaction::of(state.config()), Activity::of(state.config()));
    let control = tokens::read(state, tokens, |parser| {
        let control = parse(state, parser, open.as_ref().map(|open| open.modes))?;
        end(parser).map(|()| control)
    })?;
    let set = |modes| OpenTransaction::set(context.state_ref().write().config_mut(), modes);
    match (control, open) {
        (Control::Begin(modes), None) => set(Some(modes)),
        (Control::Begin(_), Some(_)) => {
            return plan_err!("a transaction is open already: use SAVEPOINT to nest one");
        }
        (_, None) => return plan_err!("no transaction is open: start one with BEGIN"),
        (Control::Set(modes), Some(open)) => open.end_unused().await.map(|()| set(Some(modes)))?,
        (Control::Commit, Some(open)) => {
            set(None);
            open.commit(activity).await?;
        }
        (Control::RollBack, Some(open)) => {
            set(None);
            open.roll_back(&activity).await;
        }
        (Control::Save(name), Some(open)) => open.save(name).await?,
        (Control::RollBackTo(name), Some(open)) => open.roll_back_to(&name, &activity).await?,
        (Control::Release(name), Some(open)) => open.release(&name).await?,
    }
    Ok(())
}

fn parse(state: &SessionState, parser: &mut Parser, current: Option<Modes>) -> Result<Control> {
    let verb = |parser: &mut Parser, words: &[&str]| {
        let found = words.iter().any(|word| eat(parser, &[word]));
        let _ = found && (eat(parser, &["WORK"]) || eat(parser, &["TRANSACTION"]));
        found
    };
    let name = |parser: &mut Parser| Ok(names::normalize(state, &parser.parse_identifier()?));
    if verb(parser, &["BEGIN"]) || eat(parser, &["START", "TRANSACTION"]) {
        modes(parser, Modes::default()).map(Control::Begin)
    } else if eat(parser, &["SET", "TRANSACTION"]) {
        modes(parser, current.unwrap_or_default()).map(Control::Set)
    } else if verb(parser, &["COMMIT", "END"]) {
        Ok(Control::Commit)
    } else if verb(parser, &["ROLLBACK", "ABORT"]) {
        if !eat(parser, &["TO"]) {
            return Ok(Control::RollBack);
        }
        eat(parser, &["SAVEPOINT"]);
        name(parser).map(Control::RollBackTo)
    } else if eat(parser, &["SAVEPOINT"]) {
        name(parser).map(Control::Save)
    } else if eat(parser, &["RELEASE"]) {
        eat(parser, &["SAVEPOINT"]);
        name(parser).map(Control::Release)
    } else {
        expected(parser, "START TRANSACTION")
    }
}

fn modes(parser: &mut Parser, mut modes: Modes) -> Result<Modes> {
    loop {
        if eat(parser, &["READ", "ONLY"]) {
            modes.is_read_only = true;
        } else if eat(parser, &["READ", "WRITE"]) {
            modes.is_read_only = false;
        } else if eat(parser, &["ISOLATION"]) {
            expect(parser, &["LEVEL"])?;
            modes.level = level(parser)?;
        } else {
            return Ok(modes);
        }
        let _ = parser.consume_token(&Token::Comma);
    }
}

fn level(parser: &mut Parser) -> Result<Level> {
    // The standard allows a stricter level than was asked for.
    if eat(parser, &["READ", "COMMITTED"]) || eat(parser, &["READ", "UNCOMMITTED"]) {
        Ok(Level::ReadCommitted)
    } else if eat(parser, &["REPEATABLE", "READ"]) || eat(parser, &["SNAPSHOT"]) {
        Ok(Level::RepeatableRead)
    } else if eat(parser, &["SERIALIZABLE"]) {
        Ok(Level::Serializable)
    } else {
        expected(parser, "READ COMMITTED, REPEATABLE READ or SERIALIZABLE")
    }
}
