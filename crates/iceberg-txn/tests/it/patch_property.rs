//! A patched file has the rows and the metrics of one that is written afresh.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int64Array, ListArray,
    RecordBatch, StringArray, StructArray, UInt32Array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{concat_batches, interleave, take};
use arrow::datatypes::{DataType, Fields};
use iceberg::TableCreation;
use iceberg::spec::{
    DataFile, ListType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type,
};
use iceberg_txn::{
    Append, DataWriter, FileReader, Filter, NewValues, Overwrite, Patch, Result, Value,
};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use roaring::RoaringBitmap;

use crate::fixture::*;

const ROWS: usize = 450;
const LAST_FIELD_ID: i32 = 11;

async fn fixture(version: u64) -> Fixture {
    let field = |id, of: Type| Arc::new(NestedField::optional(id, format!("f{id}"), of));
    let members =
        vec![field(6, PrimitiveType::Double.into()), field(7, PrimitiveType::String.into())];
    let fields = [
        field(1, PrimitiveType::Long.into()),
        field(2, PrimitiveType::Double.into()),
        field(3, PrimitiveType::String.into()),
        field(4, StructType::new(members).into()),
        field(5, ListType::new(field(8, PrimitiveType::Long.into())).into()),
        field(9, PrimitiveType::Float.into()),
        field(10, PrimitiveType::Boolean.into()),
        field(LAST_FIELD_ID, PrimitiveType::Decimal { precision: 30, scale: 2 }.into()),
    ];
    let properties = [
        ("format-version", version.to_string()),
        ("write.parquet.row-group-size-bytes", "1".into()),
        ("write.parquet.page-row-limit", "7".into()),
    ];
    let creation = TableCreation::builder()
        .name("t".into())
        .schema(Schema::builder().with_fields(fields).build().unwrap())
        .properties(properties.map(|(key, value)| (key.to_owned(), value)));
    Fixture::create(creation.build()).await
}

fn random_array(random: &mut StdRng, of: &DataType, rows: usize) -> ArrayRef {
    let valid: Vec<bool> = (0..rows).map(|_| random.random_ratio(5, 6)).collect();
    let present = valid.iter().map(|valid| valid.then_some(()));
    match of {
        DataType::Int64 => {
            Arc::new(present.map(|row| row.map(|()| random.random())).collect::<Int64Array>())
        }
        DataType::Float64 => {
            let mut float = || *[f64::NAN, -0.0, 0.0, random.random()].choose(random).unwrap();
            Arc::new(present.map(|row| row.map(|()| float())).collect::<Float64Array>())
        }
        DataType::Float32 => Arc::new(
            present
                .map(|row| row.map(|()| random.random_range(-1.0..1.0)))
                .collect::<Float32Array>(),
        ),
        DataType::Boolean => {
            Arc::new(present.map(|row| row.map(|()| random.random())).collect::<BooleanArray>())
        }
        DataType::Decimal128(..) => {
            let values = present.map(|row| row.map(|()| i128::from(random.random::<i64>())));
            Arc::new(values.collect::<Decimal128Array>().with_data_type(of.clone()))
        }
        DataType::Struct(members) => {
            let members_of = random_columns(random, members, rows);
            Arc::new(StructArray::new(members.clone(), members_of, Some(valid.into())))
        }
        DataType::List(element) => {
            let lengths = valid.iter().map(|valid| usize::from(*valid) * random.random_range(0..3));
            let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
            let items = random_array(random, element.data_type(), offsets[rows] as usize);
            Arc::new(ListArray::new(
                Arc::clone(element),
                offsets,
                items,
                Some(NullBuffer::from(valid)),
            ))
        }
        _ => {
            let mut text = || random.random::<u16>().to_string().repeat(random.random_range(0..30));
            Arc::new(present.map(|row| row.map(|()| text())).collect::<StringArray>())
        }
    }
}

fn random_columns(random: &mut StdRng, fields: &Fields, rows: usize) -> Vec<ArrayRef> {
    fields.iter().map(|field| random_array(random, field.data_type(), rows)).collect()
}

/// None, a few, a stretch, or most.
fn random_positions(random: &mut StdRng) -> RoaringBitmap {
    let start = random.random_range(0..ROWS as u32);
    match random.random_range(0..4) {
        0 => RoaringBitmap::new(),
        1 => [start, start / 3].into(),
        2 => (start / 2..start).collect(),
        _ => (0..ROWS as u32).filter(|_| random.random_ratio(3, 4)).collect(),
    }
}

/// New values for every position, of which a patch takes those that it updates.
struct Values<'a>(&'a RoaringBitmap, &'a [ArrayRef]);

impl NewValues for Values<'_> {
    fn load(&mut self, positions: Range<u32>, columns: &[usize]) -> Result<Vec<ArrayRef>> {
        let rows = UInt32Array::from_iter_values(self.0.range(positions));
        Ok(columns.iter().map(|column| take(&self.1[*column], &rows, None).unwrap()).collect())
    }
}

fn metrics(file: &DataFile) -> Vec<String> {
    let of_field = |id: &i32| {
        let counts = [file.value_counts(), file.null_value_counts(), file.nan_value_counts()];
        let bounds = [file.lower_bounds(), file.upper_bounds()];
        format!("{id}: {:?} {:?}", counts.map(|all| all.get(id)), bounds.map(|all| all.get(id)))
    };
    (1..=LAST_FIELD_ID).map(|id| of_field(&id)).collect()
}

#[tokio::test]
async fn a_patched_file_equals_a_rewritten_one() {
    for seed in 0..12 {
        let (random, fixture) = (&mut StdRng::seed_from_u64(seed), fixture(2 + seed % 2).await);
        let mut transaction = fixture.begin().await;
        let schema = transaction.table().arrow_schema().unwrap();
        let old = random_columns(random, schema.fields(), ROWS);
        let rows = RecordBatch::try_new(Arc::clone(&schema), old.clone()).unwrap();
        let files = DataWriter::write_all(transaction.staging(), &[rows]).unwrap();
        transaction.push(Append::new(files)).await.unwrap();
        transaction.commit().await.unwrap();

        // Each patch is of the same file, since none is committed.
        for round in 0..5 {
            let mut transaction = fixture.begin().await;
            let (updated, deleted) = (random_positions(random), random_positions(random));
            let updated = updated - &deleted;
            let columns: Vec<usize> = (0..old.len()).filter(|_| random.random()).collect();
            let mut new = random_columns(random, schema.fields(), ROWS);
            new[round] = Arc::clone(&old[round]);
            let expected = (0..old.len()).map(|column| {
                let kept = (0..ROWS).filter(|row| !deleted.contains(*row as u32));
                let is_new = |row| columns.contains(&column) && updated.contains(row as u32);
                let sources: Vec<_> = kept.map(|row| (usize::from(is_new(row)), row)).collect();
                interleave(&[&old[column], &new[column]], &sources).unwrap()
            });
            let expected = RecordBatch::try_new(Arc::clone(&schema), expected.collect()).unwrap();
            let afresh =
                DataWriter::write_all(transaction.staging(), std::slice::from_ref(&expected))
                    .unwrap();

            let task = transaction.table().plan(&Filter::ALL).await.unwrap().remove(0);
            let reader = FileReader::open(transaction.table(), &task).unwrap();
            let mut values = Values(&updated, &new);
            let patch =
                Patch::new(&reader).delete(&deleted).update(updated.clone(), &columns, &mut values);
            let patched = patch
                .with_limits(37, usize::MAX)
                .write(transaction.staging())
                .unwrap()
                .close()
                .unwrap();
            assert_eq!(metrics(patched[0].file()), metrics(afresh[0].file()), "{seed} {round}");

            transaction.push(Overwrite::files(vec![task], patched)).await.unwrap();
            let table = transaction.table();
            let reader =
                FileReader::open(table, &table.plan(&Filter::ALL).await.unwrap()[0]).unwrap();
            let fields = table.metadata().current_schema().as_struct().fields();
            let found = reader.scan(fields, &Filter::ALL, 100).unwrap();
            let found: Vec<RecordBatch> = found.map(|rows| rows.unwrap().batch).collect();
            assert!(concat_batches(&schema, &found).unwrap() == expected, "{seed} {round}");
            assert_pages_are_found(&reader, fields, &expected);
        }
    }
}

/// A page index that is stale or shifted would have a filter skip the row.
fn assert_pages_are_found(reader: &FileReader, fields: &[NestedFieldRef], rows: &RecordBatch) {
    for (field, column) in fields.iter().zip(rows.columns()) {
        for row in (0..rows.num_rows()).step_by(23).filter(|_| field.field_type.is_primitive()) {
            let filter = match Value::from_array(column, row) {
                Some(value) => Filter::one_of(field.id, [value]),
                None => Filter::is_null(field.id),
            };
            let mut found = reader.scan(std::slice::from_ref(field), &filter, 1000).unwrap();
            let found = found.next().unwrap().unwrap();
            let index = found.positions.values().binary_search(&(row as u32)).unwrap();
            assert!(found.batch.column(0).slice(index, 1) == column.slice(row, 1), "{field} {row}");
        }
    }
}
