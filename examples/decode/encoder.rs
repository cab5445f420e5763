//! Compresses bf16 weights into DFloat11's format.
//!
//! A weight's sign and mantissa are kept as a byte. Its exponent, which takes few values in a
//! trained model, is Huffman-coded into one stream, most significant bit first. Each GPU thread
//! decodes the codes that start in one 8-byte chunk of that stream, so the format also says where
//! each chunk's first code starts, and which weight each block of threads starts with.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Result, ensure};
use half::bf16;

pub const BLOCK_THREADS: usize = 512;
const CHUNK_BITS: usize = 64;
const GAP_BITS: u32 = 5;
/// A table entry from here up is not an exponent, but a link to row `256 - entry`.
const FIRST_LINK: usize = 240;

/// A value for each exponent, or for each byte of the stream.
type Table<T> = [T; 256];

pub struct Encoded {
    /// Row 0 decodes a code's first byte, and links to other rows for longer codes. The last row
    /// holds the length of each exponent's code.
    pub luts: Vec<Table<u8>>,
    pub codes: Vec<u8>,
    /// For each weight, its sign in bit 7 and its mantissa below.
    pub sign_mantissa: Vec<u8>,
    /// For each block, the index of its first weight. The number of weights follows.
    pub positions: Vec<u32>,
    /// For each chunk, in 5 bits, the offset of the first code that starts in it.
    pub gaps: Vec<u8>,
}

impl Encoded {
    pub fn new(weights: &[bf16]) -> Result<Self> {
        let exponents = || weights.iter().map(|weight| usize::from(weight.to_bits() >> 7 & 0xff));
        let mut counts = [0; 256];
        exponents().for_each(|exponent| counts[exponent] += 1);
        ensure!(counts[FIRST_LINK..].iter().all(|&n| n == 0), "weights must be below 2^113");
        let lengths = code_lengths(&counts);
        let book = canonical_codes(&lengths);

        let (mut codes, mut gaps, mut positions) = (Bits::default(), Bits::default(), Vec::new());
        let mut chunks = 0;
        let mut mark_start = |bit: usize, weight: usize| {
            if bit > chunks * CHUNK_BITS || bit == chunks * CHUNK_BITS && weight < weights.len() {
                if chunks.is_multiple_of(BLOCK_THREADS) {
                    positions.push(weight as u32);
                }
                gaps.push((bit % CHUNK_BITS) as u32, GAP_BITS);
                chunks += 1;
            }
        };
        for (weight, exponent) in exponents().enumerate() {
            mark_start(codes.len(), weight);
            codes.push(book[exponent], lengths[exponent].into());
        }
        // The last code may spill into a chunk of its own.
        mark_start(codes.len(), weights.len());

        // Gaps fill whole blocks, and a kernel may read one byte more.
        let mut gaps = gaps.into_bytes();
        gaps.resize(positions.len() * BLOCK_THREADS * GAP_BITS as usize / 8 + 1, 0);
        positions.push(weights.len() as u32);

        let sign_mantissa =
            weights.iter().map(|w| (w.to_bits() >> 8 & 0x80 | w.to_bits() & 0x7f) as u8).collect();
        let luts = lookup_tables(&book, &lengths)?;
        Ok(Self { luts, codes: codes.into_bytes(), sign_mantissa, positions, gaps })
    }

    pub fn blocks(&self) -> usize {
        self.positions.len() - 1
    }

    /// DFloat11's kernel keeps a word for each thread and one more, then a block's weights.
    pub fn shared_bytes(&self) -> u32 {
        let most_weights = self.positions.windows(2).map(|pair| pair[1] - pair[0]).max();
        4 * (BLOCK_THREADS as u32 + 1) + 2 * most_weights.unwrap_or(0)
    }

    pub fn total_bytes(&self) -> usize {
        size_of_val(&self.luts[..])
            + size_of_val(&self.positions[..])
            + (self.codes.len() + self.sign_mantissa.len() + self.gaps.len())
    }
}

/// Huffman's algorithm. The code is complete, so any bits decode, the stream's padding included.
fn code_lengths(counts: &Table<usize>) -> Table<u8> {
    // A code's length grows with the logarithm of its rarity, to the base of the golden ratio at
    // worst. This floor therefore keeps it within the format's 32 bits.
    let floor = counts.iter().sum::<usize>() >> 20;
    // Exponents 0 and 1 always get a code, since a complete code needs two.
    let mut trees: BinaryHeap<_> = (0..FIRST_LINK)
        .filter(|&exponent| counts[exponent] > 0 || exponent < 2)
        .map(|exponent| (Reverse(counts[exponent].max(floor)), vec![exponent]))
        .collect();

    let mut lengths = [0; 256];
    while let (Some((Reverse(a), left)), Some((Reverse(b), right))) = (trees.pop(), trees.pop()) {
        let leaves = [left, right].concat();
        leaves.iter().for_each(|&exponent| lengths[exponent] += 1);
        trees.push((Reverse(a + b), leaves));
    }
    lengths
}

/// Numbers the codes shortest first, which gathers the long ones under few prefixes.
fn canonical_codes(lengths: &Table<u8>) -> Table<u32> {
    let mut book = [0; 256];
    let mut next = 0_u64;
    for length in 1..=32 {
        next <<= 1;
        for exponent in (0..256).filter(|&exponent| lengths[exponent] == length) {
            book[exponent] = next as u32;
            next += 1;
        }
    }
    book
}

fn lookup_tables(book: &Table<u32>, lengths: &Table<u8>) -> Result<Vec<Table<u8>>> {
    let mut rows = vec![[0; 256]];
    for exponent in (0..256).filter(|&exponent| lengths[exponent] > 0) {
        let length = usize::from(lengths[exponent]);
        let bytes = (book[exponent] << (32 - length)).to_be_bytes().map(usize::from);
        let links = (length - 1) / 8;

        let mut row = 0;
        for &byte in &bytes[..links] {
            if usize::from(rows[row][byte]) < FIRST_LINK {
                ensure!(256 - rows.len() >= FIRST_LINK, "the code needs too many tables");
                rows[row][byte] = (256 - rows.len()) as u8;
                rows.push([0; 256]);
            }
            row = 256 - usize::from(rows[row][byte]);
        }
        let free_bits = 8 * (links + 1) - length;
        rows[row][bytes[links]..][..1 << free_bits].fill(exponent as u8);
    }
    rows.push(*lengths);
    Ok(rows)
}

/// A stream of bits, most significant first.
#[derive(Default)]
struct Bits {
    bytes: Vec<u8>,
    pending: u64,
    pending_count: u32,
}

impl Bits {
    fn len(&self) -> usize {
        self.bytes.len() * 8 + self.pending_count as usize
    }

    fn push(&mut self, value: u32, count: u32) {
        self.pending = self.pending << count | u64::from(value);
        self.pending_count += count;
        while self.pending_count >= 8 {
            self.pending_count -= 8;
            self.bytes.push((self.pending >> self.pending_count) as u8);
        }
    }

    fn into_bytes(mut self) -> Vec<u8> {
        self.push(0, (8 - self.pending_count) % 8);
        self.bytes
    }
}
