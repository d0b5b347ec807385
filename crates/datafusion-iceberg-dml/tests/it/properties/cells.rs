//! Values, rows and conditions of a plain model, each with its SQL.

use std::cmp::Ordering;

use iceberg::spec::{Datum, PrimitiveLiteral, Transform};
use iceberg::transform::create_transform_function;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

pub(super) const DEFINITION: &str =
    "id BIGINT NOT NULL, k INT, x DOUBLE, s STRING, ts TIMESTAMP, p STRUCT<n: INT>";
/// What conditions and assignments name, by index into [`Row::cells`].
pub(super) const COLUMNS: [&str; 5] = ["k", "x", "s", "ts", "p.n"];
/// Prints as [`Row::line`] does.
pub(super) const SELECT: &str = "id, k, x, '<' || s || '>', CAST(ts AS BIGINT), p.n, p IS NOT NULL";

const DAY: i64 = 86_400_000_000;

#[derive(Clone, Debug)]
pub(super) enum Cell {
    Null,
    Int(i64),
    Float(f64),
    Text(String),
    Micros(i64),
}

impl Cell {
    pub(super) fn random(random: &mut StdRng, column: usize) -> Self {
        if random.random_ratio(1, 7) {
            return Self::Null;
        }
        match COLUMNS[column] {
            "x" => {
                let floats = [f64::NAN, -0.0, 0.0, 1.5, -2.5, f64::INFINITY, f64::NEG_INFINITY];
                Self::Float(*floats.choose(random).unwrap())
            }
            // Long enough for every bound to be cut short.
            "s" => {
                let stem = ["", "a", "é", "\u{10ffff}"].choose(random).unwrap();
                let end = ["", "a", "z"].choose(random).unwrap();
                Self::Text(stem.repeat(*[1, 16, 70].choose(random).unwrap()) + end)
            }
            "ts" => Self::Micros(random.random_range(-2..3) * DAY + random.random_range(-1..2)),
            _ if random.random_ratio(1, 12) => {
                Self::Int((*[i32::MIN, i32::MAX].choose(random).unwrap()).into())
            }
            _ => Self::Int(random.random_range(-6..7)),
        }
    }

    pub(super) fn sql(&self, column: usize) -> String {
        let of = ["INT", "DOUBLE", "STRING", "TIMESTAMP", "INT"][column];
        match self {
            Self::Null => format!("CAST(NULL AS {of})"),
            Self::Int(value) => format!("CAST({value} AS {of})"),
            Self::Float(value) => format!("CAST('{value:?}' AS {of})"),
            Self::Text(value) => format!("'{value}'"),
            Self::Micros(value) => format!("to_timestamp_micros({value})"),
        }
    }

    /// SQL's order: `None` with a NULL, NaN above all, and -0.0 equal to 0.0.
    fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) | (Self::Micros(a), Self::Micros(b)) => Some(a.cmp(b)),
            (Self::Text(a), Self::Text(b)) => Some(a.cmp(b)),
            (Self::Float(a), Self::Float(b)) => {
                Some(a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan())))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Row {
    pub(super) id: i64,
    pub(super) cells: [Cell; 5],
    pub(super) has_struct: bool,
}

impl Row {
    pub(super) fn random(random: &mut StdRng, id: i64) -> Self {
        let cells = std::array::from_fn(|column| Cell::random(random, column));
        Self { id, has_struct: !matches!(cells[4], Cell::Null) || random.random(), cells }
    }

    pub(super) fn set(&mut self, column: usize, value: Cell) {
        self.cells[column] = value;
        self.has_struct |= column == 4;
    }

    pub(super) fn sql(&self) -> String {
        let [k, x, s, ts, n] = std::array::from_fn(|column| self.cells[column].sql(column));
        let p = format!("CASE WHEN {} THEN named_struct('n', {n}) END", self.has_struct);
        format!("({}, {k}, {x}, {s}, {ts}, {p})", self.id)
    }

    pub(super) fn line(&self) -> String {
        let cells = self.cells.iter().map(|cell| match cell {
            Cell::Null => String::new(),
            Cell::Int(value) | Cell::Micros(value) => value.to_string(),
            Cell::Float(value) => format!("{value:?}"),
            Cell::Text(value) => format!("<{value}>"),
        });
        format!("{} {} {}", self.id, cells.collect::<Vec<_>>().join(" "), self.has_struct)
    }
}

/// A column, or a transform of one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Term(usize, Transform);

impl Term {
    fn random(random: &mut StdRng) -> Self {
        let column = random.random_range(0..COLUMNS.len());
        let transforms: &[Transform] = match COLUMNS[column] {
            "x" => &[Transform::Identity],
            "s" => &[Transform::Identity, Transform::Truncate(2)],
            "ts" => &[Transform::Identity, Transform::Hour],
            _ => &[Transform::Identity, Transform::Truncate(4), Transform::Bucket(3)],
        };
        Self(column, *transforms.choose(random).unwrap())
    }

    fn apply(self, cell: &Cell) -> Cell {
        match (self.1, cell) {
            (Transform::Truncate(_), Cell::Text(text)) => {
                Cell::Text(text.chars().take(2).collect())
            }
            (Transform::Truncate(_), Cell::Int(value)) => Cell::Int(value - value.rem_euclid(4)),
            (Transform::Hour, Cell::Micros(time)) => Cell::Int(time.div_euclid(DAY / 24)),
            (Transform::Bucket(_), Cell::Int(value)) => {
                let function = create_transform_function(&self.1).unwrap();
                match function.transform_literal_result(&Datum::long(*value)).unwrap().literal() {
                    PrimitiveLiteral::Int(bucket) => Cell::Int((*bucket).into()),
                    _ => Cell::Null,
                }
            }
            _ => cell.clone(),
        }
    }

    fn sql(self) -> String {
        let column = format!("t.{}", COLUMNS[self.0]);
        match self.1 {
            Transform::Truncate(width) => format!("truncate({width}, {column})"),
            Transform::Bucket(count) => format!("bucket({count}, {column})"),
            Transform::Hour => format!("hours({column})"),
            _ => column,
        }
    }

    fn literal(self, value: &Cell) -> String {
        value.sql(if self.1 == Transform::Hour { 0 } else { self.0 })
    }
}

#[derive(Clone, Debug)]
pub(super) enum Condition {
    Compare(Term, &'static str, Cell),
    In(Term, Vec<Cell>),
    IsNull(Term),
    Not(Box<Self>),
    And(Box<[Self; 2]>),
    Or(Box<[Self; 2]>),
}

impl Condition {
    pub(super) fn random(random: &mut StdRng, depth: u32) -> Self {
        let term = Term::random(random);
        let value = |random: &mut StdRng| term.apply(&Cell::random(random, term.0));
        let inner = |random: &mut StdRng| Self::random(random, depth - 1);
        match random.random_range(0..if depth == 0 { 6 } else { 11 }) {
            0..4 => {
                let op = ["=", "<>", "<", "<=", ">", ">="].choose(random).unwrap();
                Self::Compare(term, op, value(random))
            }
            4 => Self::In(term, (0..random.random_range(1..6)).map(|_| value(random)).collect()),
            5 => Self::IsNull(term),
            6 => Self::Not(Box::new(inner(random))),
            7..10 => Self::And(Box::new([inner(random), inner(random)])),
            _ => Self::Or(Box::new([inner(random), inner(random)])),
        }
    }

    pub(super) fn sql(&self) -> String {
        match self {
            Self::Compare(term, op, value) => {
                format!("{} {op} {}", term.sql(), term.literal(value))
            }
            Self::In(term, values) => {
                let values: Vec<String> = values.iter().map(|value| term.literal(value)).collect();
                format!("{} IN ({})", term.sql(), values.join(", "))
            }
            Self::IsNull(term) => format!("{} IS NULL", term.sql()),
            Self::Not(inner) => format!("NOT ({})", inner.sql()),
            Self::And(parts) => format!("(({}) AND ({}))", parts[0].sql(), parts[1].sql()),
            Self::Or(parts) => format!("(({}) OR ({}))", parts[0].sql(), parts[1].sql()),
        }
    }

    pub(super) fn holds(&self, row: &Row) -> bool {
        self.truth(row) == Some(true)
    }

    fn truth(&self, row: &Row) -> Option<bool> {
        let of = |term: &Term| term.apply(&row.cells[term.0]);
        match self {
            Self::Compare(term, op, value) => of(term).compare(value).map(|order| match order {
                Ordering::Less => op.contains('<'),
                Ordering::Equal => op.contains('='),
                Ordering::Greater => op.contains('>'),
            }),
            Self::In(term, values) => {
                any(values.iter().map(|value| of(term).compare(value).map(Ordering::is_eq)))
            }
            Self::IsNull(term) => Some(matches!(of(term), Cell::Null)),
            Self::Not(inner) => inner.truth(row).map(|truth| !truth),
            Self::And(parts) => any(parts.iter().map(|part| part.truth(row).map(|truth| !truth)))
                .map(|truth| !truth),
            Self::Or(parts) => any(parts.iter().map(|part| part.truth(row))),
        }
    }
}

fn any(truths: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let truths: Vec<Option<bool>> = truths.collect();
    if truths.contains(&Some(true)) {
        Some(true)
    } else {
        (!truths.contains(&None)).then_some(false)
    }
}
