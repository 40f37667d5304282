//! GGUF versions 2 and 3, little-endian: counts, typed metadata, a table of tensors, and then their data.

use super::Attention;
use super::tally::{LONGEST_NAME, Tally};
use anyhow::{Context, Result, bail, ensure};
use std::io::{Read, Seek};

/// Those with large vocabularies have about 15 MB.
const LONGEST_HEADER: u64 = 128 << 20;
const LONGEST_KEY: usize = 65_535;
const MOST_DIMENSIONS: u64 = 8;
const MOST_KEPT: u64 = 1 << 16;
const STRING: u64 = 8;
const ARRAY: u64 = 9;

/// The elements and the bytes of one block of a ggml type.
fn block(kind: u64) -> Option<(u64, u64)> {
    Some(match kind {
        24 => (1, 1),          // I8
        1 | 25 | 30 => (1, 2), // F16, I16, BF16
        0 | 26 => (1, 4),      // F32, I32
        27 | 28 => (1, 8),     // I64, F64
        2 | 20 => (32, 18),    // Q4_0, IQ4_NL
        3 => (32, 20),         // Q4_1
        6 => (32, 22),         // Q5_0
        7 => (32, 24),         // Q5_1
        8 => (32, 34),         // Q8_0
        9 => (32, 40),         // Q8_1
        10 => (256, 84),       // Q2_K
        11 | 21 => (256, 110), // Q3_K, IQ3_S
        12 => (256, 144),      // Q4_K
        13 => (256, 176),      // Q5_K
        14 => (256, 210),      // Q6_K
        15 => (256, 292),      // Q8_K
        16 | 35 => (256, 66),  // IQ2_XXS, TQ2_0
        17 => (256, 74),       // IQ2_XS
        18 => (256, 98),       // IQ3_XXS
        19 => (256, 50),       // IQ1_S
        22 => (256, 82),       // IQ2_S
        23 => (256, 136),      // IQ4_XS
        29 => (256, 56),       // IQ1_M
        34 => (256, 54),       // TQ1_0
        39 => (32, 17),        // MXFP4
        40 => (64, 36),        // NVFP4
        41 => (128, 18),       // Q1_0
        _ => return None,
    })
}

/// The bytes of a metadata value that is a number.
fn width(kind: u64) -> Result<u64> {
    Ok(match kind {
        0 | 1 | 7 => 1,
        2 | 3 => 2,
        4..=6 => 4,
        10..=12 => 8,
        _ => bail!("its metadata has a value of the unknown type {kind}"),
    })
}

struct Header<R> {
    file: R,
    at: u64,
    len: u64,
}

impl<R: Read + Seek> Header<R> {
    /// Fails unless `count` things of at least `each` bytes can follow.
    fn expect(&self, count: u64, each: u64) -> Result<u64> {
        let end = self.at.saturating_add(count.saturating_mul(each));
        ensure!(end <= LONGEST_HEADER, "its header claims to be over the limit of {LONGEST_HEADER} bytes");
        ensure!(end <= self.len, "it is cut short in its header");
        Ok(end)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.at = self.expect(bytes.len() as u64, 1)?;
        Ok(self.file.read_exact(bytes)?)
    }

    fn number(&mut self, width: u64) -> Result<u64> {
        let mut word = [0; 8];
        self.fill(&mut word[..width as usize]).map(|()| u64::from_le_bytes(word))
    }

    fn text(&mut self, longest: usize) -> Result<String> {
        let len = self.number(8)? as usize;
        ensure!(len <= longest, "it claims a name of {len} bytes, and the limit is {longest}");
        let mut bytes = vec![0; len];
        self.fill(&mut bytes).map(|()| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn skip(&mut self, count: u64, each: u64) -> Result<()> {
        self.at = self.expect(count, each)?;
        Ok(self.file.seek_relative((count * each) as i64)?)
    }

    /// Puts the value's numbers in `kept`, if there is one.
    fn value(&mut self, kind: u64, kept: Option<&mut Vec<u64>>, depth: u32) -> Result<()> {
        ensure!(depth < 8, "its metadata has arrays that nest too deeply");
        let (kind, count) = if kind == ARRAY { (self.number(4)?, self.number(8)?) } else { (kind, 1) };
        match (kind, kept) {
            (STRING, _) => self
                .expect(count, 8)
                .and_then(|_| (0..count).try_for_each(|_| self.number(8).and_then(|len| self.skip(len, 1)))),
            (ARRAY, _) => {
                self.expect(count, 12).and_then(|_| (0..count).try_for_each(|_| self.value(ARRAY, None, depth + 1)))
            }
            (_, Some(kept)) if count <= MOST_KEPT => {
                *kept = (0..count).map(|_| self.number(width(kind)?)).collect::<Result<_>>()?;
                Ok(())
            }
            _ => self.skip(count, width(kind)?),
        }
    }

    /// Returns where its data ends.
    fn tensor(&mut self, tally: &mut Tally) -> Result<u64> {
        let (name, dimensions) = (self.text(LONGEST_NAME)?, self.number(4)?);
        ensure!(dimensions <= MOST_DIMENSIONS, "the tensor {name:?} claims {dimensions} dimensions");
        let shape = (0..dimensions).map(|_| self.number(8)).collect::<Result<Vec<_>>>()?;
        let (kind, offset) = (self.number(4)?, self.number(8)?);
        let (elements, bytes) =
            block(kind).with_context(|| format!("the tensor {name:?} has the unknown ggml type {kind}"))?;
        let row = shape.first().copied().unwrap_or(1);
        ensure!(row % elements == 0, "the rows of the tensor {name:?} are no whole number of its type's blocks");
        let bytes =
            shape.iter().skip(1).chain(&[bytes]).fold(row / elements, |all, &extent| all.saturating_mul(extent));
        tally.add(&name, bytes).map(|()| offset.saturating_add(bytes))
    }
}

pub fn read(file: impl Read + Seek, len: u64, tally: &mut Tally, attention: &mut Attention) -> Result<()> {
    let mut header = Header { file, at: 0, len };
    let version = header.number(8)? >> 32;
    ensure!(
        matches!(version, 2 | 3),
        "it is GGUF version {version}, or big-endian; only little-endian 2 and 3 are known"
    );
    let (tensors, values, mut alignment) = (header.number(8)?, header.number(8)?, vec![32]);
    header.expect(tensors, 24).and(header.expect(values, 13))?;
    for _ in 0..values {
        let (key, kind) = (header.text(LONGEST_KEY)?, header.number(4)?);
        header.value(
            kind,
            if key == "general.alignment" { Some(&mut alignment) } else { attention.gguf_field(&key) },
            0,
        )?;
    }
    let end = (0..tensors).try_fold(0, |last, _| header.tensor(tally).map(|end| end.max(last)))?;
    let start = alignment.first().and_then(|&alignment| header.at.checked_next_multiple_of(alignment));
    let data = len.saturating_sub(start.context("its general.alignment is not valid")?);
    ensure!(end <= data, "it is cut short: its tensors need {} more bytes", end - data);
    Ok(())
}
