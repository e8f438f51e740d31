//! `report.html`: the page, followed by its data in parts that it unpacks when they are asked for.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use coevo_core::service::journal::Journal;
use coevo_core::service::verifier::Direction;
use coevo_core::{Error, Result};
use coevo_search::record::Candidate;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;

use super::overview::{self, Row, Seen};
use super::page::{self, Data};
use super::verdicts::Items;
use super::{Json, candidate, head, json};

/// The room, in bytes of JSON, for candidates' files and prompts, and again for their verdicts. It
/// bounds the time to write a report and to open it.
const ROOM: usize = 24 << 20;
/// What a part and a look-up in the journal count as, however little they hold.
const PART_BYTES: usize = 4000;
const LOOKUP_BYTES: usize = 100;

/// Replaces the `report.html` of the run in `folder`, in one step.
pub fn save(folder: &Path, journal: &dyn Journal) -> Result<()> {
    let (path, draft) = (folder.join("report.html"), folder.join(".report.html.new"));
    let unwritable = |e| Error::unwritable(&path, e);
    let saved = File::create(&draft)
        .map_err(unwritable)
        .and_then(|file| write(folder, journal, file, &path));
    saved
        .and_then(|()| fs::rename(&draft, &path).map_err(unwritable))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Writes the report of the run in `folder` to `file`, which errors call `path`.
pub fn write(folder: &Path, journal: &dyn Journal, file: File, path: &Path) -> Result<()> {
    let unwritable = |e| Error::unwritable(path, e);
    let mut out = BufWriter::new(file);
    out.write_all(page::start(Data::Embedded).as_bytes())
        .map_err(unwritable)?;
    let mut put = |name: &str, part: Json| embed(&mut out, name, &part).map_err(unwritable);

    let head = head::read(folder, journal)?;
    let overview = overview::read(journal, Seen::default())?;
    put("head", json(&head)?)?;
    put("overview", json(&overview)?)?;

    let items = Items::load(journal)?;
    let (mut candidate_bytes, mut verdict_bytes, mut harnesses) = (0, 0, HashSet::new());
    for id in by_interest(&head, &overview.candidates) {
        if candidate_bytes >= ROOM {
            break;
        }
        let Some(stored) = journal.get::<Candidate>(&id.to_string())? else {
            continue;
        };
        let part = candidate::read(journal, &stored)?;
        candidate_bytes += PART_BYTES + part.get().len();
        put(&format!("candidate-{id}"), part)?;

        let is_wanted =
            |sha256: &String| verdict_bytes < ROOM && sha256.bytes().all(|c| c.is_ascii_hexdigit());
        if let Some(sha256) = stored
            .sha256
            .filter(|sha256| is_wanted(sha256) && harnesses.insert(sha256.clone()))
        {
            let part = items.verdicts(journal, &sha256, None)?;
            verdict_bytes += PART_BYTES + LOOKUP_BYTES * items.count() + part.get().len();
            put(&format!("verdicts-{sha256}"), part)?;
        }
    }
    if candidate_bytes.max(verdict_bytes) >= ROOM {
        put("cut", json(&true)?)?;
    }
    out.write_all(page::END.as_bytes())
        .and_then(|()| out.flush())
        .map_err(unwritable)
}

/// Writes one part, gzipped and in base64, so that no text in it can end its element.
fn embed(out: &mut impl Write, name: &str, part: &Json) -> io::Result<()> {
    write!(out, "<script type=\"application/gzip\" id=\"part-{name}\">")?;
    let mut packer = GzEncoder::new(
        EncoderWriter::new(out, &BASE64_STANDARD),
        Compression::new(2),
    );
    packer.write_all(part.get().as_bytes())?;
    packer.finish()?.finish()?.write_all(b"</script>\n")
}

/// Every id: the initial harness, the best one and its ancestors, earlier leaders, and the rest by score.
fn by_interest(head: &Value, rows: &[Row]) -> Vec<u64> {
    let parents: HashMap<_, _> = rows.iter().map(|row| (row.id, row.parent)).collect();
    let ancestors =
        std::iter::successors(head["best"]["id"].as_u64(), |id| *parents.get(id)?).take(rows.len());
    let leaders = head["leaders"]
        .as_array()
        .into_iter()
        .flatten()
        .rev()
        .filter_map(|leader| leader["id"].as_u64());

    let direction: Direction =
        serde_json::from_value(head["verifier"]["direction"].clone()).unwrap_or_default();
    let fitness = |row: &Row| {
        row.validation
            .or(row.train)
            .map_or(f64::MIN, |score| direction.fitness(score))
    };
    let mut ranked: Vec<_> = rows.iter().collect();
    ranked.sort_by(|a, b| fitness(b).total_cmp(&fitness(a)));

    let mut taken = HashSet::new();
    let all = [0]
        .into_iter()
        .chain(ancestors)
        .chain(leaders)
        .chain(ranked.into_iter().map(|row| row.id));
    all.filter(|id| taken.insert(*id)).collect()
}
