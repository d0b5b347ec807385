//! Identifies functions to executors, which have only DataFusion's built-in ones and this crate's.
//!
//! A name is not enough, since the session may have replaced the function or given it a time zone.
//! A function is sent only if the one that an executor would build is equal to it.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::Schema;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF, WindowUDF};
use datafusion_spark_sql::FunctionParts;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::wire;
use crate::error::unsupported;
use crate::expr::assign::{Assign, Members, SparkRules};
use crate::expr::built_in;
use crate::expr::upsert_checks::{Differs, IsOnlyRow};
use crate::workarounds::{Corrected, Labelled, mended};

static SCALARS: LazyLock<HashMap<String, Arc<ScalarUDF>>> = LazyLock::new(|| {
    let ours = crate::workarounds::functions()
        .into_iter()
        .chain([Differs::function(), crate::optimize::only_value()])
        .chain(crate::expr::uuid_text::functions())
        .map(Arc::new);
    let all = SessionStateDefaults::default_scalar_functions().into_iter().chain(ours);
    all.map(|function| (function.name().to_owned(), function)).collect()
});

/// What an executor needs, besides the name, to rebuild a scalar function.
#[derive(Deserialize, Serialize)]
pub(super) enum Function {
    Plain,
    InZone(Option<String>),
    Labelled(Box<Function>),
    Transform,
    /// The column assigned to, encoded as a schema of one field.
    /// In Spark's dialect it has a time zone, and whether structs go by position.
    Assign(ByteBuf, Option<(String, bool)>),
    Spark {
        kernel: String,
        fields: ByteBuf,
        zone: String,
        is_try: bool,
    },
    IsOnlyRow(Vec<String>),
    Mended,
}

impl Function {
    pub(super) fn of<'a>(
        function: &ScalarUDF,
        zones: impl Iterator<Item = &'a Option<String>>,
    ) -> Result<Self> {
        if let Some(Assign { column, spark, .. }) = function.inner().downcast_ref() {
            let spark = spark.map(|it| (it.zone.to_string(), it.members == Members::ByPosition));
            return Ok(Self::Assign(
                wire::encode_schema(&Schema::new(vec![column.clone()]))?,
                spark,
            ));
        } else if let Some(FunctionParts { kernel, fields, zone, is_try }) =
            FunctionParts::of(function)
        {
            let fields = wire::encode_schema(&Schema::new(fields))?;
            return Ok(Self::Spark { kernel, fields, zone: zone.to_string(), is_try });
        } else if let Some(IsOnlyRow { names, .. }) = function.inner().downcast_ref() {
            return Ok(Self::IsOnlyRow(names.clone()));
        } else if let Some(Labelled(inner)) = function.inner().downcast_ref() {
            return Ok(Self::Labelled(Self::of(inner, zones)?.into()));
        }
        let is_same = |form: &Self| form.build(function.name()).is_ok_and(|it| *it == *function);
        [Self::Plain, Self::Mended, Self::Transform]
            .into_iter()
            .chain(zones.cloned().map(Self::InZone))
            .find(is_same)
            .map_or_else(|| missing(function.name()), Ok)
    }

    pub(super) fn zone(&self) -> Option<&Option<String>> {
        match self {
            Self::InZone(zone) => Some(zone),
            Self::Labelled(inner) => inner.zone(),
            _ => None,
        }
    }

    pub(super) fn build(&self, name: &str) -> Result<Arc<ScalarUDF>> {
        let function = match self {
            Self::Plain => SCALARS.get(name).cloned(),
            Self::Mended => SCALARS.get(name).cloned().map(mended),
            Self::InZone(zone) => {
                let mut options = ConfigOptions::new();
                options.execution.time_zone.clone_from(zone);
                SCALARS
                    .get(name)
                    .and_then(|it| it.inner().with_updated_config(&options))
                    .map(Arc::new)
            }
            Self::Labelled(inner) => Some(Arc::new(Labelled(inner.build(name)?).into())),
            Self::Transform => crate::expr::transforms::named(name),
            Self::Assign(schema, spark) => {
                let rules = |(zone, by_position): &(String, bool)| {
                    let members = if *by_position { Members::ByPosition } else { Members::ByName };
                    zone.parse().map(|zone| SparkRules { zone, members })
                };
                let spark = spark.as_ref().map(rules).transpose()?;
                wire::decode_schema(schema)?
                    .fields()
                    .first()
                    .map(|it| Assign::to((**it).clone(), spark).into())
            }
            Self::Spark { kernel, fields, zone, is_try } => {
                let fields =
                    wire::decode_schema(fields)?.fields().iter().map(|it| (**it).clone()).collect();
                Some(
                    FunctionParts {
                        kernel: kernel.clone(),
                        fields,
                        zone: zone.parse()?,
                        is_try: *is_try,
                    }
                    .build()?
                    .into(),
                )
            }
            Self::IsOnlyRow(names) => Some(IsOnlyRow::of(names.clone()).into()),
        };
        function.ok_or_else(|| exec_datafusion_err!("this executor has no function {name}"))
    }
}

/// Marks a [`Corrected`] aggregate. Without any bytes, an executor takes its own of that name.
const CORRECTED: &[u8] = b"corrected";

pub(super) fn encode_aggregate(function: &AggregateUDF) -> Result<&'static [u8]> {
    if function.inner().is::<Corrected>() {
        Ok(CORRECTED)
    } else if built_in::is_aggregate(function) {
        Ok(&[])
    } else {
        missing(function.name())
    }
}

pub(super) fn decode_aggregate(name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
    match (built_in::aggregate(name), bytes) {
        (Some(function), CORRECTED) => Ok(Corrected::wrap(function)),
        _ => Err(exec_datafusion_err!("this executor has no function {name}")),
    }
}

/// Our own window functions fail this check too, which keeps their operators on the client.
pub(super) fn check_window(function: &WindowUDF) -> Result<()> {
    if built_in::is_window(function) { Ok(()) } else { missing(function.name()) }
}

fn missing<T>(name: &str) -> Result<T> {
    unsupported(format!("the session's own function {name} outside a source, on a cluster,"))
}
