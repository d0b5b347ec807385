//! Hashes and checksums.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::common::Result;
use datafusion::functions::crypto;
use datafusion_spark::function::hash;
use twox_hash::XxHash64;

use super::{MANY, Registry, delegate};
use crate::kernel::nested::shape;
use crate::kernel::{Input, Output};
use crate::types::Type::{self, *};

const SEED: i64 = 42;

pub(super) fn register(r: &mut Registry) {
    r.scalar("md5", [Binary], Text, delegate(crypto::md5));
    r.scalar("sha1 sha", [Binary], Text, delegate(hash::sha1));
    r.scalar("sha2", [Binary, Int], Text, delegate(hash::sha2));
    r.scalar("crc32", [Binary], Long, delegate(hash::crc32));
    let xxhash: Hash = |bytes, seed| XxHash64::oneshot(seed as u64, bytes) as i64;
    for (name, returns, hash) in [("hash", Int, murmur3 as Hash), ("xxhash64", Long, xxhash)] {
        r.custom(name, 1..=MANY, move |args| {
            let is_unfit = |of: &Type| matches!(of, Map(..) | Interval | Foreign(_));
            match args.values.iter().find(|it| it.of.contains(is_unfit)) {
                Some(value) => args.refuse(format_args!("of {}", value.of)),
                None => args.apply(args.values.clone(), returns.clone()),
            }
        });
        r.kernel(name, move |call| {
            let mut hashes = vec![SEED; call.rows];
            for (values, of) in call.arrays()?.iter().zip(&call.takes) {
                let mix = mixer(values, of, hash)?;
                hashes.iter_mut().enumerate().for_each(|(row, seed)| *seed = mix(row, *seed));
            }
            i64::array(hashes, None, &call.returns)
        });
    }
}

/// Hashes bytes with a seed.
type Hash = fn(&[u8], i64) -> i64;

/// Hashes the value at a position. A NULL leaves the seed as it is.
type Mixer<'a> = Box<dyn Fn(usize, i64) -> i64 + 'a>;

fn mixer<'a>(values: &'a ArrayRef, of: &'a Type, hash: Hash) -> Result<Mixer<'a>> {
    fn each<'a, A: Input<'a, Reader: 'a>>(
        values: &'a ArrayRef,
        f: impl Fn(A, i64) -> i64 + 'a,
    ) -> Result<Mixer<'a>> {
        let reader = A::reader(&mut std::slice::from_ref(values).iter())?;
        Ok(Box::new(move |at, seed| A::read(&reader, at).map_or(seed, |value| f(value, seed))))
    }
    let int = move |value: i32, seed| hash(&value.to_le_bytes(), seed);
    let long = move |value: i64, seed| hash(&value.to_le_bytes(), seed);
    let canonical = |value: f64| if value.is_nan() { f64::NAN } else { value + 0.0 };
    match of {
        Null => Ok(Box::new(|_, seed| seed)),
        Boolean => each(values, move |it: bool, seed| int(it.into(), seed)),
        Float => each(values, move |it, seed| int((canonical(it) as f32).to_bits() as i32, seed)),
        Double => each(values, move |it, seed| long(canonical(it).to_bits() as i64, seed)),
        Decimal(..=18, _) => each(values, move |it: i128, seed| long(it as i64, seed)),
        // The fewest bytes that hold the value and its sign, as Java's `BigInteger` has them.
        Decimal(..) => each(values, move |it: i128, seed| {
            let unused = (if it < 0 { !it } else { it }).leading_zeros() - 1;
            hash(&it.to_be_bytes()[unused as usize / 8..], seed)
        }),
        Text => each(values, move |it: &str, seed| hash(it.as_bytes(), seed)),
        Binary => each(values, move |it: &[u8], seed| hash(it, seed)),
        Array(element) => {
            let (mix, (ends, _)) =
                (mixer(values.as_list::<i32>().values(), element, hash)?, shape(values));
            Ok(Box::new(move |at, seed| {
                let items = ends[at] as usize..ends[at + 1] as usize;
                if values.is_null(at) { seed } else { items.fold(seed, |seed, it| mix(it, seed)) }
            }))
        }
        Struct(members) => {
            let columns = values.as_struct().columns().iter().zip(members);
            let mixers =
                columns.map(|(it, (_, of))| mixer(it, of, hash)).collect::<Result<Vec<_>>>()?;
            Ok(Box::new(move |at, seed| {
                if values.is_null(at) {
                    seed
                } else {
                    mixers.iter().fold(seed, |seed, mix| mix(at, seed))
                }
            }))
        }
        _ if of.bits() == 64 => each(values, long),
        _ => each(values, move |it: i64, seed| int(it as i32, seed)),
    }
}

/// MurmurHash3, but for Spark's handling of the last bytes: each is a block of its own, with its
/// sign. So no library has it.
fn murmur3(bytes: &[u8], seed: i64) -> i64 {
    let (words, tail) = bytes.as_chunks::<4>();
    let blocks = words
        .iter()
        .map(|it| u32::from_le_bytes(*it))
        .chain(tail.iter().map(|it| *it as i8 as u32));
    let mixed = blocks.fold(seed as u32, |state, block| {
        let block = block.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        (state ^ block).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    let state = mixed ^ bytes.len() as u32;
    let state = (state ^ state >> 16).wrapping_mul(0x85eb_ca6b);
    let state = (state ^ state >> 13).wrapping_mul(0xc2b2_ae35);
    ((state ^ state >> 16) as i32).into()
}
