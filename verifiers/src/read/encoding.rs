//! Finds the encoding of a text file, and converts the file to UTF-8.

use std::fs::File;

use coevo_core::{Error, Result};
use encoding_rs::{DecoderResult, Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};

use super::file::{CHUNK, Spool, chunks, from_start};

/// Gives `file` if it is UTF-8, or else a converted copy. `start` is its first bytes.
pub fn into_utf8(file: File, start: &[u8], warn: &dyn Fn(&str)) -> Result<File> {
    let encoding = match (Encoding::for_bom(start), start) {
        (Some((marked, _)), _) if marked != UTF_8 => marked,
        // Without a byte-order mark, UTF-16 shows in the zero bytes between ASCII letters.
        (_, [1..=0x7f, 0, 1..=0x7f, 0, ..]) => UTF_16LE,
        (_, [0, 1..=0x7f, 0, 1..=0x7f, ..]) => UTF_16BE,
        _ => narrow_encoding(&file)?,
    };
    if encoding == UTF_8 {
        return Ok(file);
    }
    if encoding == WINDOWS_1252 {
        warn(
            "the file is not UTF-8, so it was read as Windows-1252; save it as UTF-8 if that is \
             wrong",
        );
    }
    tracing::debug!(encoding = encoding.name(), "converting a file to UTF-8");
    convert(&file, encoding)
}

fn count_lines(bytes: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', bytes).count()
}

/// Tells UTF-8 from Windows-1252. A mixture of the two has no right reading, and is refused.
fn narrow_encoding(file: &File) -> Result<&'static Encoding> {
    let mut scan = Utf8Scan {
        line: 1,
        has_multibyte: false,
        first_invalid_line: None,
        pending: Vec::new(),
    };
    chunks(from_start(file), |chunk| scan.add(chunk))?;
    Ok(match scan.first_invalid_line {
        Some(_) => WINDOWS_1252,
        None => UTF_8,
    })
}

/// What the chunks of a file have shown so far about whether it is UTF-8.
struct Utf8Scan {
    line: usize,
    /// Whether there has been a valid character beyond ASCII.
    has_multibyte: bool,
    first_invalid_line: Option<usize>,
    /// The start of a character that the end of the last chunk cut in two.
    pending: Vec<u8>,
}

impl Utf8Scan {
    /// Takes the next chunk. An empty one is the end of the file.
    fn add(&mut self, chunk: &[u8]) -> Result<()> {
        if let Some(zero) = memchr::memchr(0, chunk) {
            let line = self.line + count_lines(&chunk[..zero]);
            return Err(
                Error::input(format!("line {line}: a zero byte, so this is not text"))
                    .hint("give a JSON Lines, JSON, CSV, TSV, Parquet or Excel file"),
            );
        }
        self.pending.extend_from_slice(chunk);
        let mut rest = self.pending.as_slice();
        while !rest.is_empty() {
            let error = str::from_utf8(rest).err();
            let valid = &rest[..error.map_or(rest.len(), |error| error.valid_up_to())];
            self.line += count_lines(valid);
            self.has_multibyte |= !valid.is_ascii();
            rest = &rest[valid.len()..];
            let Some(error) = error else {
                break;
            };
            let may_continue_in_next_chunk = error.error_len().is_none() && !chunk.is_empty();
            if may_continue_in_next_chunk {
                break;
            }
            self.first_invalid_line.get_or_insert(self.line);
            rest = &rest[1..];
        }
        self.pending = rest.to_vec();
        match self.first_invalid_line {
            Some(line) if self.has_multibyte => Err(Error::input(format!(
                "line {line}: a byte that is not UTF-8, in a file that is"
            ))
            .hint("mend that line, or save the whole file as UTF-8")),
            _ => Ok(()),
        }
    }
}

/// Converts `file` from `encoding` into a temporary file in UTF-8.
fn convert(file: &File, encoding: &'static Encoding) -> Result<File> {
    let mut spool = Spool::new()?;
    let mut decoder = encoding.new_decoder_with_bom_removal();
    let mut line = 1;
    // The decoder writes only into spare capacity. No byte becomes more than three.
    let mut text = String::with_capacity(4 * CHUNK);
    chunks(from_start(file), |chunk| {
        text.clear();
        let is_last = chunk.is_empty();
        let (result, _) = decoder.decode_to_string_without_replacement(chunk, &mut text, is_last);
        line += count_lines(text.as_bytes());
        if result != DecoderResult::InputEmpty {
            let cause = format!("line {line}: the text is not valid {}", encoding.name());
            return Err(Error::input(cause).hint("save the file as UTF-8"));
        }
        spool.write(text.as_bytes())
    })?;
    Ok(spool.file)
}
