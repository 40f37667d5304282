//! Writes a bandwidth for the table.

/// Gives nccl-tests' two decimals, and more digits where those would hide the figure. The text fits 7 columns.
pub fn format(gigabytes_per_second: f64) -> String {
    match gigabytes_per_second {
        0.1..1.0 => format!("{gigabytes_per_second:.3}"),
        0.01..0.1 => format!("{gigabytes_per_second:.4}"),
        0.001..0.01 => format!("{gigabytes_per_second:.5}"),
        f64::MIN_POSITIVE..0.001 => format!("{gigabytes_per_second:.1e}"),
        _ => format!("{gigabytes_per_second:.2}"),
    }
}

#[test]
fn only_zero_reads_as_zero() {
    let written = [0.0, 1.6e-10, 0.00042, 0.00625, 0.0119, 0.117, 1.0, 123.456].map(format);
    assert_eq!(written, ["0.00", "1.6e-10", "4.2e-4", "0.00625", "0.0119", "0.117", "1.00", "123.46"]);
}
