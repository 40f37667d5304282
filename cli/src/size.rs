//! Reads and writes sizes in bytes as people type them.

/// Each prefix multiplies by 1024 once more than the one before it.
const PREFIXES: [char; 4] = ['K', 'M', 'G', 'T'];

/// Sizes go through an `f64`, which holds every whole number up to this one.
const MAX_BYTES: f64 = (1u64 << 53) as f64;

/// Reads a number with an optional binary unit, such as `4096`, `8K`, `1.5 MiB` or `2gb`.
pub fn parse(text: &str) -> Result<usize, String> {
    const EXPECTED: &str = "expected a size such as 4096, 8K, 1.5M or 2GiB";
    let text = text.trim().to_ascii_uppercase();
    let unit_start = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_start);
    let number: f64 = number.parse().map_err(|_| EXPECTED)?;
    let bytes = number * bytes_in_unit(unit.trim_start()).ok_or(EXPECTED)?;
    if bytes > MAX_BYTES {
        return Err("that is more than any machine has".to_owned());
    }
    Ok(bytes as usize)
}

fn bytes_in_unit(unit: &str) -> Option<f64> {
    if matches!(unit, "" | "B") {
        return Some(1.0);
    }
    let index = PREFIXES.iter().position(|&prefix| matches!(unit.strip_prefix(prefix), Some("" | "B" | "I" | "IB")))?;
    Some(bytes_in_prefix(index))
}

fn bytes_in_prefix(index: usize) -> f64 {
    1024f64.powi(index as i32 + 1)
}

/// Writes a size in the largest unit that it reaches, such as `1.5 MiB`.
pub fn format(bytes: usize) -> String {
    for (index, prefix) in PREFIXES.iter().enumerate().rev() {
        let units = bytes as f64 / bytes_in_prefix(index);
        if units >= 1.0 {
            return format!("{units:.1} {prefix}iB");
        }
    }
    format!("{bytes} B")
}

#[test]
fn sizes_are_read_as_typed() {
    let read = ["0", "64b", " 8K ", "8 kb", "1.5MiB", "2G"].map(|text| parse(text).unwrap());
    assert_eq!(read, [0, 64, 8 << 10, 8 << 10, 3 << 19, 2 << 30]);
    for bad in ["", "K", "-1", "1.2.3", "8X", "1,5M", "1e3", "99999999999T"] {
        assert!(parse(bad).is_err(), "{bad}");
    }
}

#[test]
fn sizes_are_written_in_the_largest_unit() {
    assert_eq!([0, 1023, 1024, 3 << 19, 1 << 50].map(format), ["0 B", "1023 B", "1.0 KiB", "1.5 MiB", "1024.0 TiB"]);
}
