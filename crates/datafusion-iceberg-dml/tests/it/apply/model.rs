//! However events are ordered, batched, replayed or interrupted, the table is that of a plain
//! model.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::faults::injector::{Fault, Injector};
use crate::lake::*;

const PLACEHOLDER: &str = "__debezium_unavailable_value";

type Values = [Option<&'static str>; 2];

#[derive(Clone, Copy, Debug)]
struct Event {
    key: i32,
    sequence: i32,
    op: char,
    values: Values,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Table {
    WithSequence,
    WithoutSequence,
    History { tracks_both: bool },
}

#[derive(Clone, Copy, Debug)]
struct Feed {
    table: Table,
    ignores_nulls: bool,
    has_placeholders: bool,
    truncates: bool,
    /// Whether the key and the sequence have two parts each.
    is_composite: bool,
}

impl Feed {
    fn of(seed: u64, random: &mut StdRng) -> Self {
        let history = Table::History { tracks_both: seed % 4 == 2 };
        let table =
            [Table::WithSequence, Table::WithoutSequence, history, history][seed as usize % 4];
        Self {
            table,
            ignores_nulls: seed / 4 % 3 == 1,
            has_placeholders: seed / 4 % 3 == 2,
            truncates: table != history && random.random_bool(0.4),
            is_composite: random.random_bool(0.4),
        }
    }

    fn events(self, random: &mut StdRng) -> Vec<Event> {
        let mut cells = vec![Some("x"), Some("y"), Some("z"), None];
        cells.extend(self.has_placeholders.then_some(Some(PLACEHOLDER)));
        let event = |sequence| Event {
            key: random.random_range(0..8),
            op: match random.random_range(0..30) {
                0 if self.truncates && sequence < 45 => 'T',
                0..7 => 'D',
                _ => 'U',
            },
            values: [0; 2].map(|_| *cells.choose(random).unwrap()),
            sequence,
        };
        (0..60).map(event).collect()
    }

    fn create(self, version: u64) -> String {
        let bound = if self.is_composite { "STRUCT<high: INT, low: INT>" } else { "INT" };
        let more = match self.table {
            Table::WithSequence => ", n INT, high INT, low INT".into(),
            Table::WithoutSequence => String::new(),
            Table::History { .. } => format!(", \"__START_AT\" {bound}, \"__END_AT\" {bound}"),
        };
        format!(
            "CREATE TABLE t (id INT NOT NULL, half INT, a STRING, b STRING{more})
            PARTITIONED BY (bucket(2, id)) TBLPROPERTIES ('format-version' = '{version}')"
        )
    }

    fn apply(self, events: &[Event]) -> String {
        let row = |it: &Event| {
            let values = it
                .values
                .map(|it| it.map_or("CAST(NULL AS STRING)".into(), |it| format!("'{it}'")));
            let (id, half) = if self.is_composite { (it.key / 2, it.key % 2) } else { (it.key, 0) };
            let n = it.sequence;
            format!("({id}, {half}, {}, '{}', {n}, {}, {})", values.join(", "), it.op, n / 7, n % 7)
        };
        let (keys, sequence) =
            if self.is_composite { ("id, half", "(high, low)") } else { ("id", "n") };
        format!(
            "APPLY CHANGES INTO t FROM (VALUES {}) e (id, half, a, b, op, n, high, low) KEYS ({keys})
            {} APPLY AS DELETE WHEN op = 'D' {} SEQUENCE BY {sequence} {}",
            Vec::from_iter(events.iter().map(row)).join(", "),
            if self.ignores_nulls { "IGNORE NULL UPDATES" } else { "" },
            if self.truncates { "APPLY AS TRUNCATE WHEN op = 'T'" } else { "" },
            match self.table {
                Table::History { tracks_both: true } => "STORED AS SCD TYPE 2",
                Table::History { .. } => "STORED AS SCD TYPE 2 TRACK HISTORY ON * EXCEPT (b)",
                _ => "",
            }
        )
    }

    /// Replays `events`, which are in order, one at a time.
    fn model(self, events: &[Event]) -> Vec<String> {
        let mut keys: BTreeMap<i32, Vec<(Values, i32, Option<i32>)>> = BTreeMap::new();
        for event in events {
            if event.op == 'T' {
                keys.clear();
                continue;
            }
            let versions = keys.entry(event.key).or_default();
            let mut open = versions.last_mut().filter(|it| it.2.is_none());
            let mut values = event.values;
            for (at, value) in values.iter_mut().enumerate() {
                if *value == Some(PLACEHOLDER) || (self.ignores_nulls && value.is_none()) {
                    *value = open.as_ref().and_then(|it| it.0[at]);
                }
            }
            match (&mut open, self.table) {
                (Some(open), Table::History { tracks_both })
                    if event.op == 'U'
                        && open.0[0] == values[0]
                        && (!tracks_both || open.0 == values) =>
                {
                    open.0 = values;
                }
                _ => {
                    open.into_iter().for_each(|it| it.2 = Some(event.sequence));
                    versions.extend((event.op == 'U').then_some((values, event.sequence, None)));
                }
            }
        }
        let rows = keys.iter().flat_map(|(key, all)| all.iter().map(move |it| (key, it)));
        let rows = rows.filter_map(|(key, (values, start, end))| {
            let row = format!("{key} {}", values.map(|it| it.unwrap_or("-")).join(" "));
            match self.table {
                Table::WithSequence => end.is_none().then(|| format!("{row} {start}")),
                Table::WithoutSequence => end.is_none().then_some(row),
                Table::History { .. } => Some(format!("{row} {start} {}", end.unwrap_or(-1))),
            }
        });
        rows.collect()
    }

    fn select(self) -> String {
        let number = |bound: &str| {
            if self.is_composite {
                format!("\"{bound}\"['high'] * 7 + \"{bound}\"['low']")
            } else {
                format!("\"{bound}\"")
            }
        };
        let (more, order) = match self.table {
            Table::WithSequence => (", n".into(), ""),
            Table::WithoutSequence => (String::new(), ""),
            Table::History { .. } => {
                (format!(", {}, coalesce({}, -1)", number("__START_AT"), number("__END_AT")), ", 4")
            }
        };
        let key = if self.is_composite { "id * 2 + half" } else { "id" };
        format!("SELECT {key}, coalesce(a, '-'), coalesce(b, '-'){more} FROM t ORDER BY 1{order}")
    }
}

struct Case {
    lake: Lake,
    feed: Feed,
    expected: Vec<String>,
    /// The statements for shuffled batches, some of which repeat events.
    batches: Vec<String>,
    random: StdRng,
}

impl Case {
    async fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let feed = Feed::of(seed, &mut random);
        let lake = Lake::new(MODES.choose(&mut random).unwrap()).await;
        lake.sql(&feed.create(random.random_range(2..=3))).await;
        let mut events = feed.events(&mut random);
        let expected = feed.model(&events);
        events.extend(events.clone().choose_multiple(&mut random, 12));
        events.shuffle(&mut random);
        let batches = events.chunks(12).map(|it| feed.apply(it)).collect();
        Self { lake, feed, expected, batches, random }
    }

    async fn check(&self, seed: u64) {
        let found = self.lake.sql(&self.feed.select()).await;
        assert_eq!(found, self.expected, "seed {seed}: {:?}", self.feed);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn events_may_be_shuffled_split_and_replayed() {
    for seed in seeds(12) {
        let mut case = Case::new(seed).await;
        for batch in &case.batches {
            case.lake.sql(batch).await;
        }
        case.check(seed).await;
        let head = case.lake.table("t").await.snapshot_id();
        case.lake.sql(case.batches.choose(&mut case.random).unwrap()).await;
        assert_eq!(case.lake.table("t").await.snapshot_id(), head, "seed {seed}");
    }
}

/// The injector commits one table at a time. A batch that fails comes again only after the others.
#[tokio::test(flavor = "multi_thread")]
async fn a_batch_may_fail_at_any_point() {
    let mut between_commits = 0;
    for seed in seeds(12) {
        let mut case = Case::new(seed).await;
        let injector = Injector::open(case.lake.directory.path()).await;
        let (faulty, mut failed) =
            (case.lake.through(Arc::clone(&injector) as _).await, Vec::new());
        for batch in &case.batches {
            *injector.fault.lock() = match case.random.random_range(0..3) {
                0 => Fault {
                    countdown: Some(case.random.random_range(0..400)),
                    lasts: true,
                    ..Fault::default()
                },
                1 => Fault { commits_left: Some(1), ..Fault::default() },
                _ => Fault::default(),
            };
            if let Err(error) = faulty.try_sql(batch).await {
                assert!(injector.fault.lock().hit.is_some(), "seed {seed}: {error}");
                between_commits += usize::from(injector.fault.lock().commits_left == Some(0));
                failed.push(batch);
            }
        }
        *injector.fault.lock() = Fault::default();
        for batch in failed {
            faulty.sql(batch).await;
        }
        case.check(seed).await;
    }
    assert!(between_commits > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_writers_may_apply_batches_at_once() {
    for seed in seeds(8) {
        let case = Case::new(seed).await;
        let apply = async |batches: &[String]| {
            let lake = match seed / 4 % 2 {
                0 => case.lake.rival().await,
                _ => case.lake.through(Injector::open(case.lake.directory.path()).await).await,
            };
            for batch in batches {
                lake.sql(batch).await;
            }
        };
        let (one, other) = case.batches.split_at(case.batches.len() / 2);
        tokio::join!(apply(one), apply(other));
        case.check(seed).await;
    }
}

/// The target's row at 50 has the value of the event at 40, and must not pass for a later one's.
#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_a_failed_batch_has_left_behind_is_no_event() {
    let apply = |events: &str| {
        format!(
            "APPLY CHANGES INTO t FROM (VALUES {events}) e (id, a, b, n) KEYS (id)
            IGNORE NULL UPDATES SEQUENCE BY n"
        )
    };
    let lake = Lake::new(MODES[0]).await;
    lake.sql("CREATE TABLE t (id INT, a STRING, b STRING, n INT)").await;
    let injector = Injector::open(lake.directory.path()).await;
    let faulty = lake.through(Arc::clone(&injector) as _).await;
    faulty.sql(&apply("(1, 'a', 'old', 40), (1, 'b', NULL, 50)")).await;
    let failing = apply("(1, 'c', CAST(NULL AS STRING), 55)");
    *injector.fault.lock() = Fault { commits_left: Some(1), ..Fault::default() };
    faulty.error(&failing).await;
    *injector.fault.lock() = Fault::default();
    faulty.sql(&apply("(1, 'a', 'new', 45)")).await;
    faulty.sql(&failing).await;
    assert_eq!(lake.sql("SELECT * FROM t").await, ["1 c new 55"]);
}
