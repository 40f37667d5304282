//! NCCL's syntax for choosing network interfaces and RDMA devices by name.

/// Whether a filter such as `eth,ib`, `=eth0` or `^docker` selects some interface or device.
///
/// A filter lists prefixes of names, with commas. A leading `^` selects everything else instead, and a `=` after that makes
/// the entries whole names.
///
/// `is_named` must say whether an entry means the interface or device in question. It gets the entry, and a function
/// `matches(name, entry)` that compares as the filter demands. So it can first take a suffix, such as a port, off the entry.
pub(crate) fn filter_selects(filter: &str, is_named: impl Fn(&str, &dyn Fn(&str, &str) -> bool) -> bool) -> bool {
    let is_inverted = filter.starts_with('^');
    let filter = filter.strip_prefix('^').unwrap_or(filter);
    let has_whole_names = filter.starts_with('=');
    let filter = filter.strip_prefix('=').unwrap_or(filter);

    let matches = |name: &str, entry: &str| if has_whole_names { name == entry } else { name.starts_with(entry) };
    let mut entries = filter.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    let is_listed = entries.any(|entry| is_named(entry, &matches));
    if is_inverted { !is_listed } else { is_listed }
}
