//! Writes a zstd frame for 8-byte values whose high bytes seldom change, without any search.
//!
//! Such are most ids, counts and timestamps. Each value becomes its low bytes as literals, and a
//! match of its high bytes in the value before it. All these *sequences* are alike, so the format
//! (RFC 8878) stores a block's as one. zstd finds the same matches, but must search for them
//! and code each. Its interface for given sequences is `unsafe`.

const WIDTH: usize = 8;
/// A match has at least three bytes.
const MAX_VARYING: usize = WIDTH - 3;
/// A shorter run of values with the same high bytes does not repay its block's headers.
const MIN_RUN: usize = 8;
const HEADER_BYTES: usize = 16;
/// A block decodes to at most 128 KiB.
const MAX_RUN: usize = (128 << 10) / WIDTH;
/// The frame is its own window, and not every decoder takes a large one.
const MAX_PAGE_BYTES: usize = 4 << 20;
/// One pair of neighbours in this many is sampled.
const SAMPLE_STEP: usize = 7;
/// If more pairs than one in this many are equal, whole values repeat, and a search finds that.
const REPEAT_RATIO: usize = 32;

/// The magic number, and the descriptor of a single segment whose size takes four bytes.
const FRAME_START: [u8; 5] = [0x28, 0xb5, 0x2f, 0xfd, 0xa0];
const RAW_BLOCK: usize = 0;
const COMPRESSED_BLOCK: usize = 2;
/// Raw literals, whose count takes 20 bits.
const RAW_LITERALS: usize = 0b1100;
/// Literal lengths, offsets and match lengths each have one code for all sequences.
const ONE_CODE_EACH: u8 = 0b0101_0100;
/// An offset's code, and the bit stream of the sequences, which ends with a 1. The first block
/// spells out the offset 8, as 11, for each of [`MIN_RUN`] sequences. Later ones repeat it.
const FIRST_OFFSETS: (u8, &[u8]) = (3, &[0xdb, 0xb6, 0x6d, 1]);
const REPEATED_OFFSETS: (u8, &[u8]) = (0, &[1]);

/// A page ends with its values, so its levels go with the first bytes.
fn split(page: &[u8]) -> (&[u8], &[[u8; WIDTH]]) {
    page.as_rchunks()
}

fn difference(pair: &[[u8; WIDTH]]) -> u64 {
    u64::from_le_bytes(pair[0]) ^ u64::from_le_bytes(pair[1])
}

/// How many low bytes of each value are best taken as literals, if the page suits this at all.
pub(super) fn varying_bytes(page: &[u8]) -> Option<usize> {
    let mut counts = [0; WIDTH + 1];
    for pair in split(page).1.windows(2).step_by(SAMPLE_STEP) {
        counts[WIDTH - difference(pair).leading_zeros() as usize / 8] += 1;
    }
    let pairs: usize = counts.iter().sum();
    let size = |varying: &usize| {
        pairs * varying + counts[varying + 1..].iter().sum::<usize>() * (WIDTH + HEADER_BYTES)
    };
    let is_fit = page.len() <= MAX_PAGE_BYTES && counts[0] * REPEAT_RATIO < pairs;
    (1..=MAX_VARYING).min_by_key(size).filter(|best| is_fit && size(best) < pairs * WIDTH)
}

/// `varying` comes from [`varying_bytes`].
pub(super) fn compress(page: &[u8], varying: usize) -> Vec<u8> {
    let (head, values) = split(page);
    let mut frame = Frame::new(page.len(), values.len() * varying);
    let (mut written, mut next, mut offsets) = (0, 1, FIRST_OFFSETS);
    while next < values.len() {
        let limit = if offsets == FIRST_OFFSETS { MIN_RUN } else { MAX_RUN };
        let pairs = values[next - 1..].windows(2).take(limit);
        let run = pairs.take_while(|pair| difference(pair) >> (8 * varying) == 0).count();
        if run < MIN_RUN {
            next += run + 1;
            continue;
        }
        frame.add_raw(&page[written..head.len() + next * WIDTH]);
        frame.add_run(&values[next..next + run], varying, offsets);
        next += run;
        (written, offsets) = (head.len() + next * WIDTH, REPEATED_OFFSETS);
    }
    frame.add_raw(&page[written..]);
    frame.finish()
}

struct Frame {
    bytes: Vec<u8>,
    last_block: usize,
}

impl Frame {
    fn new(size: usize, literals: usize) -> Self {
        let mut bytes = Vec::with_capacity(literals + literals / 16);
        bytes.extend(FRAME_START.into_iter().chain((size as u32).to_le_bytes()));
        Self { bytes, last_block: 0 }
    }

    fn add_header(&mut self, fields: usize) {
        self.bytes.extend_from_slice(&fields.to_le_bytes()[..3]);
    }

    fn start_block(&mut self, kind: usize, size: usize) {
        self.last_block = self.bytes.len();
        self.add_header(size << 3 | kind << 1);
    }

    fn add_raw(&mut self, bytes: &[u8]) {
        for block in bytes.chunks(MAX_RUN * WIDTH) {
            self.start_block(RAW_BLOCK, block.len());
            self.bytes.extend_from_slice(block);
        }
    }

    fn add_run(&mut self, values: &[[u8; WIDTH]], varying: usize, (offset, bits): (u8, &[u8])) {
        let (count, literals) = (values.len(), values.len() * varying);
        let count: &[u8] =
            if count < 128 { &[count as u8] } else { &[(count >> 8) as u8 + 128, count as u8] };
        let codes = [ONE_CODE_EACH, varying as u8, offset, (MAX_VARYING - varying) as u8];
        self.start_block(COMPRESSED_BLOCK, 3 + literals + count.len() + codes.len() + bits.len());
        self.add_header(literals << 4 | RAW_LITERALS);
        // Copy whole values, each over the high bytes of the last, which spares a call for each.
        let start = self.bytes.len();
        self.bytes.resize(start + literals + WIDTH, 0);
        let room = &mut self.bytes[start..];
        for (nth, value) in values.iter().enumerate() {
            room[nth * varying..][..WIDTH].copy_from_slice(value);
        }
        self.bytes.truncate(start + literals);
        self.bytes.extend(count.iter().chain(&codes).chain(bits));
    }

    fn finish(mut self) -> Vec<u8> {
        self.bytes[self.last_block] |= 1;
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn page(values: impl Iterator<Item = u64>) -> Vec<u8> {
        values.flat_map(u64::to_le_bytes).collect()
    }

    #[test]
    fn zstd_decodes_every_frame_to_its_page() {
        let random = &mut StdRng::seed_from_u64(1);
        for _ in 0..400 {
            let (varying, mut high) = (random.random_range(1..=MAX_VARYING), 0);
            let most = [12, 300, 40_000][random.random_range(0..3)];
            let count = random.random_range(1..most);
            let changes = [0.0, 0.0001, 0.01, 0.1, 1.0][random.random_range(0..5)];
            let mut bytes = vec![7; random.random_range(0..WIDTH)];
            bytes.extend(page((0..count).map(|_| {
                if random.random_bool(changes) {
                    high = random.random::<u64>() << (8 * varying);
                }
                high | random.random::<u64>() >> (64 - 8 * varying)
            })));
            let frame = compress(&bytes, varying);
            assert_eq!(zstd::decode_all(&frame[..]).unwrap(), bytes);
            assert_eq!(zstd::bulk::decompress(&frame, bytes.len()).unwrap(), bytes);
        }
    }

    #[test]
    fn only_the_bytes_that_vary_are_stored() {
        let random = &mut StdRng::seed_from_u64(1);
        let ids = page((0..20_000).map(|_| random.random_range(0..2_000_000)));
        assert_eq!(varying_bytes(&ids), Some(3));
        assert!(compress(&ids, 3).len() < 60_100);
        let second =
            |n: u64| (1_700_000_000 + n * 16) * 1_000_000 + random.random_range(0..1_000_000);
        assert_eq!(varying_bytes(&page((0..20_000).map(second))), Some(4));
        assert_eq!(varying_bytes(&page((0..20_000).map(|_| random.random()))), None);
        assert_eq!(varying_bytes(&page((0..20_000).map(|n| n / 3 * 1000))), None);
    }
}
