//! Sizes as people type them.

/// Bytes, with an optional binary unit: `4096`, `8K`, `1.5 MiB`, `2gb`.
pub fn parse(text: &str) -> Result<usize, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let power = match unit.trim_start() {
        "" | "b" => Some(0),
        unit => ["k", "m", "g", "t"]
            .iter()
            .position(|prefix| matches!(unit.strip_prefix(prefix), Some("" | "b" | "i" | "ib")))
            .map(|index| 10 * (index as i32 + 1)),
    };
    let bytes = number.parse::<f64>().ok().zip(power).map(|(number, power)| number * 2f64.powi(power));
    let bytes = bytes.ok_or("expected a size such as 4096, 8K, 1.5M or 2GiB")?;
    if bytes <= (1u64 << 53) as f64 { Ok(bytes as usize) } else { Err("that is more than any machine has".to_owned()) }
}

pub fn format(bytes: usize) -> String {
    match bytes.max(1).ilog2().min(40) / 10 {
        0 => format!("{bytes} B"),
        power => {
            format!("{:.1} {}iB", bytes as f64 / (1u64 << (10 * power)) as f64, &"KMGT"[power as usize - 1..][..1])
        }
    }
}

#[test]
fn sizes_are_read_as_typed() {
    let read = ["0", "64b", " 8K ", "8 kb", "1.5MiB", "2G"].map(|text| parse(text).unwrap());
    assert_eq!(read, [0, 64, 8 << 10, 8 << 10, 3 << 19, 2 << 30]);
    for bad in ["", "K", "-1", "1.2.3", "8X", "1,5M", "1e3", "99999999999T"] {
        assert!(parse(bad).is_err(), "{bad}");
    }
}
