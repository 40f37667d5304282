//! Reads one of NCCL's configuration files, whose lines have the form `NCCL_NAME=value`.
//!
//! People also write these files as they would a shell script. So `export`, quotes around a value, spaces and a comment at
//! the end of a line are accepted too. Nothing is expanded.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

const MAX_BYTES: u64 = 1 << 20;
/// Only this many bad lines of a file are reported, since a file that was named by mistake would flood the log.
const MAX_WARNINGS: usize = 5;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) type Assignment = (String, OsString);

/// Returns the file's assignments to `NCCL_` variables, in order. `warn` is told what was left out, and why.
pub(super) fn read(path: &Path, warn: impl Fn(String)) -> Vec<Assignment> {
    let text = match read_text(path) {
        Ok(text) => text,
        Err(cause) => {
            warn(format!("the configuration file {path:?} is ignored: {cause}"));
            return Vec::new();
        }
    };
    let mut assignments = Vec::new();
    let mut warnings = 0;
    for (index, line) in lines(&text).enumerate() {
        match parse_line(line) {
            Ok(assignment) => assignments.extend(assignment),
            Err(_) if warnings == MAX_WARNINGS => {}
            Err(cause) => {
                warnings += 1;
                warn(format!("line {} of the configuration file {path:?} is ignored: {cause}", index + 1));
            }
        }
    }
    assignments
}

fn read_text(path: &Path) -> io::Result<Vec<u8>> {
    // This is the usual way to say that there is to be no file.
    if path == Path::new("/dev/null") {
        return Ok(Vec::new());
    }
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let kind = file.metadata()?.file_type();
    if kind.is_dir() {
        return Err(io::Error::other("it is a directory"));
    }
    if !kind.is_file() {
        return Err(io::Error::other("it is a pipe or a device, and not a regular file"));
    }
    let mut text = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut text)?;
    if text.len() as u64 > MAX_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    if text.contains(&0) {
        return Err(io::Error::other("it is binary or UTF-16; save it as UTF-8 text"));
    }
    Ok(text)
}

/// Lines may end in LF, CRLF or CR. Any may start with a byte order mark, since files get concatenated.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
        .flat_map(|line| line.trim_ascii_end().split(|&byte| byte == b'\r'))
        .map(|line| line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii())
}

/// Returns `None` for a line that does not concern gxcl.
fn parse_line(line: &[u8]) -> Result<Option<Assignment>, &'static str> {
    const MALFORMED: &str = "expected NCCL_NAME=value";
    if line.is_empty() || line.starts_with(b"#") {
        return Ok(None);
    }
    let equals_sign = line.iter().position(|&byte| byte == b'=').ok_or(MALFORMED)?;
    let left_side = String::from_utf8_lossy(&line[..equals_sign]);
    let words: Vec<_> = left_side.split_whitespace().collect();
    let (["export", name] | [name]) = words[..] else { return Err(MALFORMED) };
    if name.starts_with("GXCL_") {
        return Err("GXCL_ variables count only in the environment");
    }
    if !name.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_') {
        return Err("a name has only capitals, digits and underscores");
    }
    // These files also set the variables of NCCL's plug-ins.
    if !name.starts_with("NCCL_") {
        return Ok(None);
    }
    let value = parse_value(&line[equals_sign + 1..])?;
    Ok(Some((name.to_owned(), OsStr::from_bytes(value).to_owned())))
}

fn parse_value(text: &[u8]) -> Result<&[u8], &'static str> {
    let [quote @ (b'"' | b'\''), quoted @ ..] = text.trim_ascii_start() else { return Ok(without_comment(text)) };
    let end = quoted.iter().position(|byte| byte == quote).ok_or("its quote is not closed")?;
    if !without_comment(&quoted[end + 1..]).is_empty() {
        return Err("it has text after the closing quote");
    }
    Ok(&quoted[..end])
}

/// As in a shell, `#` starts a comment only after a space.
fn without_comment(text: &[u8]) -> &[u8] {
    let comment = text.windows(2).position(|pair| pair[0].is_ascii_whitespace() && pair[1] == b'#');
    text[..comment.unwrap_or(text.len())].trim_ascii()
}
