//! Checking the weights against the configuration, from the headers of their files alone.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use coevo_core::{Error, Result};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use crate::family::{Config, TensorSpec};

/// The safetensors library's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub fn unusable(why: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot use the weights: {why}"))
        .hint("restore the checkpoint's own files")
}

/// Checks that `files` are whole, and hold every tensor that `config` implies.
pub fn check_weights(files: &[PathBuf], config: &Config) -> Result<()> {
    let mut stored = HashMap::<String, TensorInfo>::new();
    for file in files {
        for (name, tensor) in read_header(file)?.tensors() {
            stored.insert(name, tensor.clone());
        }
    }
    for TensorSpec { name, shape } in config.tensors() {
        let Some(tensor) = stored.get(&name) else {
            return Err(unusable(format!("they lack `{name}`")));
        };
        let found = &tensor.shape;
        if *found != shape {
            let why = format!("`{name}` has shape {found:?}, and `config.json` implies {shape:?}");
            return Err(unusable(why));
        }
        if !matches!(tensor.dtype, Dtype::BF16 | Dtype::F16 | Dtype::F32) {
            let dtype = tensor.dtype.to_string().to_lowercase();
            return Err(unusable(format!(
                "`{name}` holds {dtype}, not bf16, f16 or f32"
            )));
        }
    }
    Ok(())
}

/// A safetensors file is the length of its header, the header in JSON, and then the values.
fn read_header(path: &Path) -> Result<Metadata> {
    let unreadable = |error| Error::unreadable(path, error);
    let malformed = |why: &str| unusable(format!("`{}` {why}", path.display()));
    let mut file = File::open(path).map_err(unreadable)?;
    let file_len = file.metadata().map_err(unreadable)?.len();

    let mut prefix = [0; size_of::<u64>()];
    let Some(after_prefix) = file_len.checked_sub(prefix.len() as u64) else {
        return Err(malformed("is cut short"));
    };
    file.read_exact(&mut prefix).map_err(unreadable)?;
    let header_len = u64::from_le_bytes(prefix);
    if header_len > MAX_HEADER_BYTES {
        // A clone made without Git LFS has a few lines of text in place of each large file.
        return Err(malformed(
            "is not in the safetensors format; it may be a Git LFS pointer",
        ));
    }
    let Some(data_len) = after_prefix.checked_sub(header_len) else {
        return Err(malformed("is cut short"));
    };

    let mut json = vec![0; header_len as usize];
    file.read_exact(&mut json).map_err(unreadable)?;
    let header: Metadata = serde_json::from_slice(&json)
        .map_err(|error| malformed(&format!("has a damaged header: {error}")))?;
    let expected = header.data_len() as u64;
    if data_len != expected {
        let why = format!("has {data_len} bytes of values, and its header lists {expected}");
        return Err(malformed(&why));
    }
    Ok(header)
}
