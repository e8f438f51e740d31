//! Reading, hashing and writing the files of checkpoints and adapters.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use coevo_core::{Error, Result};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::Value;
use sha2::Digest;
use tempfile::NamedTempFile;

use crate::failed;

const READ_BUFFER_BYTES: usize = 1 << 18;

pub fn damaged(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot use `{}`: {why}", path.display()))
        .hint("restore the file from where it came")
}

pub fn read_json(path: &Path) -> Result<Value> {
    let bytes = std::fs::read(path).map_err(|error| Error::unreadable(path, error))?;
    serde_json::from_slice(&bytes).map_err(|error| damaged(path, error))
}

/// Writes a file whole or not at all, and makes its folder.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut file = temporary_beside(path)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(|error| Error::unwritable(path, error))
}

/// A temporary file in the folder of `path`, so that it can be renamed to `path`.
pub fn temporary_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    // By default `tempfile` makes private files. This one gets the usual permissions.
    tempfile::Builder::new()
        .prefix(".partial-")
        .make_in(folder, |path| File::create_new(path))
}

/// Feeds a file to `hasher`, and returns the digest in hexadecimal.
pub fn digest(path: &Path, mut hasher: impl Digest) -> Result<String> {
    let unreadable = |error| Error::unreadable(path, error);
    let mut file = File::open(path).map_err(unreadable)?;
    let mut buffer = vec![0; READ_BUFFER_BYTES];
    loop {
        match file.read(&mut buffer).map_err(unreadable)? {
            0 => return Ok(hex::encode(hasher.finalize())),
            len => hasher.update(&buffer[..len]),
        }
    }
}

pub struct NamedTensor<'a> {
    pub name: String,
    pub shape: Vec<usize>,
    pub values: &'a [f32],
}

/// The bytes of a safetensors file. It has only one item of metadata, because several would be
/// written in an arbitrary order, and the file's hash would vary.
pub fn to_safetensors<'a>(
    tensors: impl IntoIterator<Item = NamedTensor<'a>>,
    metadata_key: &str,
    metadata_value: &str,
) -> Result<Vec<u8>> {
    let mut views = Vec::new();
    for tensor in tensors {
        let bytes = bytemuck::cast_slice(tensor.values);
        let view = TensorView::new(Dtype::F32, tensor.shape, bytes).map_err(failed)?;
        views.push((tensor.name, view));
    }
    let metadata = [(metadata_key.into(), metadata_value.into())];
    safetensors::serialize(views, Some(metadata.into())).map_err(failed)
}
