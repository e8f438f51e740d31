//! Reading server-sent events as their bytes arrive. The model servers put each on one line.

use coevo_core::json;
use serde_json::Value;

use crate::failure::{Failure, Fault, UNFINISHED_STREAM};
use crate::protocols::StreamDecoder;

/// What OpenAI's protocol sends after its last event.
const DONE: &str = "[DONE]";

pub struct Stream {
    decoder: Box<dyn StreamDecoder>,
    /// What has arrived of the present line.
    line: Vec<u8>,
}

impl Stream {
    pub fn new(decoder: Box<dyn StreamDecoder>) -> Self {
        Self {
            decoder,
            line: Vec::new(),
        }
    }

    /// Takes the next `bytes`, and gives the whole response once it is there.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Option<Value>, Failure> {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(part);
            if part.ends_with(b"\n")
                && let Some(whole) = self.end_line()?
            {
                return Ok(Some(whole));
            }
        }
        Ok(None)
    }

    /// The whole response, after the server has closed the stream.
    pub fn finish(mut self) -> Result<Value, Failure> {
        match self.end_line()? {
            Some(whole) => Ok(whole),
            None => self.end(false),
        }
    }

    fn end_line(&mut self) -> Result<Option<Value>, Failure> {
        let line = std::mem::take(&mut self.line);
        let line = String::from_utf8_lossy(&line);
        match line.strip_prefix("data:").map(str::trim) {
            None | Some("") => Ok(None),
            Some(DONE) => self.end(true).map(Some),
            Some(data) => {
                let event = json::parse(data).map_err(|_| Failure::garbled(data))?;
                match Failure::within(&event) {
                    Some(failure) => Err(failure),
                    None => self.decoder.push(event),
                }
            }
        }
    }

    fn end(&mut self, is_done: bool) -> Result<Value, Failure> {
        let whole = self.decoder.end(is_done);
        whole.ok_or_else(|| Failure::new(Fault::Transient, UNFINISHED_STREAM))
    }
}
