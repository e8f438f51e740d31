//! Content hashes, and the random streams that follow from a run's seed.

use rand::SeedableRng;
use serde::Serialize;
use sha2::{Digest, Sha256};

/// A generator whose output is the same on every platform.
pub type Rng = rand_chacha::ChaCha8Rng;

/// The SHA-256 of `bytes`, in hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The SHA-256 of `value` written as JSON.
pub fn of(value: &impl Serialize) -> String {
    // Only a map with keys that are not strings fails to serialise, and no message has one.
    sha256(serde_json::to_vec(value).unwrap_or_default())
}

/// The stream for one named purpose. Streams with different labels are independent, so what one
/// step draws never depends on which other steps ran before it.
pub fn rng(seed: u64, label: &str) -> Rng {
    Rng::from_seed(
        Sha256::new()
            .chain_update(seed.to_le_bytes())
            .chain_update(label)
            .finalize()
            .into(),
    )
}

/// A seed for one named purpose.
pub fn seed(seed: u64, label: &str) -> u64 {
    rand::Rng::next_u64(&mut rng(seed, label))
}

/// The SHA-256 of all that `reader` gives, which need not fit in memory.
pub fn sha256_of_reader(reader: impl std::io::Read) -> std::io::Result<String> {
    use std::io::BufRead;

    let mut reader = std::io::BufReader::new(reader);
    let mut hasher = Sha256::new();
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(hex::encode(hasher.finalize()))
}
