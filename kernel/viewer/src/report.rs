//! `report.html`: the page, followed by its data in parts that it unpacks when they are needed.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use base64::prelude::BASE64_STANDARD;
use base64::write::EncoderWriter;
use coevo_core::service::journal::Journal;
use coevo_core::service::verifier::Direction;
use coevo_core::{Error, Result};
use coevo_run::items::Items;
use coevo_run::{Hook, RunResult};
use coevo_search::record::Candidate;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::exchanges::Prompts;
use crate::head::Charges;
use crate::overview::{self, CandidateRow, Seen};
use crate::page::{self, Delivery};
use crate::runs::Runs;
use crate::{Json, candidate, head, to_json, verdicts};

/// The most bytes of JSON for candidates' files and prompts, and again for their verdicts. It
/// bounds the time to write a report and to open it.
const MAX_BYTES: usize = 24 << 20;
/// Every part takes time however little it holds, so each counts as this many more bytes.
const BYTES_PER_PART: usize = 4000;
/// The same, for looking one verdict up in the journal.
const BYTES_PER_LOOKUP: usize = 100;
/// A report is written at the end of every run, so speed matters more than size.
const COMPRESSION: Compression = Compression::new(2);
/// The verifiers whose feedback never quotes an answer.
const DISCREET_KINDS: [&str; 7] = ["exact", "number", "choice", "f1", "json", "set", "judge"];

/// Saves `report.html` in a run's folder whenever its search stops.
pub struct Report;

impl Hook for Report {
    fn ended(&self, result: &RunResult, journal: &dyn Journal) -> Result<()> {
        if result.record.is_training() {
            return Ok(());
        }
        let folder = &result.folder;
        save_in(folder, |file, path| {
            write_report(folder, journal, Answers::Shown, file, path)
        })
    }
}

/// Has `write` make the `report.html` of `folder`. The old one is replaced in one step, so that a
/// reader never sees half of one.
fn save_in(folder: &Path, write: impl FnOnce(File, &Path) -> Result<()>) -> Result<()> {
    let path = folder.join("report.html");
    let draft = folder.join(".report.html.new");
    let save = || {
        write(
            File::create(&draft).map_err(|e| Error::unwritable(&path, e))?,
            &path,
        )?;
        fs::rename(&draft, &path).map_err(|e| Error::unwritable(&path, e))
    };
    let saved = save();
    if saved.is_err() {
        let _ = fs::remove_file(&draft);
    }
    saved
}

/// Saves the `report.html` of a comparison's `folder`. It links to those of its runs.
pub fn write_comparison_report(folder: &Path) -> Result<()> {
    let runs = Runs::under(folder);
    save_in(folder, |file, path| {
        let mut writer = ReportWriter::start(file, path)?;
        writer.part("runs", &to_json(&runs.list())?)?;
        writer.part("comparisons", &to_json(&runs.comparisons())?)?;
        writer.finish()
    })
}

/// Whether a report has the expected answers of training and validation items.
#[derive(Clone, Copy, PartialEq)]
pub enum Answers {
    Shown,
    LeftOut,
}

/// Writes the report of the run in `folder` to `file`, which errors call `path`.
pub fn write_report(
    folder: &Path,
    journal: &dyn Journal,
    answers: Answers,
    file: File,
    path: &Path,
) -> Result<()> {
    let mut writer = ReportWriter::start(file, path)?;
    let mut head = head::read(folder, journal, &mut Charges::default())?;
    let mut items = Items::load(journal)?;
    let mut prompts = Prompts::Shown;
    if answers == Answers::LeftOut {
        items.remove_answers();
        let is_discreet = DISCREET_KINDS
            .iter()
            .any(|kind| head["verifier"]["kind"] == *kind);
        if !is_discreet || head["settings"]["search"]["feedback"] == "answers" {
            prompts = Prompts::LeftOut;
            head["reason"] = Value::Null;
        }
        head["left_out"] = json!({"answers": true, "prompts": prompts == Prompts::LeftOut});
    }
    let overview = overview::read(journal, Seen::default(), prompts)?;
    writer.part("head", &to_json(&head)?)?;
    writer.part("overview", &to_json(&overview)?)?;
    let details = Details {
        journal,
        items,
        prompts,
        best: head["best"]["id"].as_u64().unwrap_or(0),
    };
    details.write(&mut writer, &by_interest(&head, &overview.candidates))?;
    writer.finish()
}

/// The parts of a report that belong to one candidate each.
struct Details<'a> {
    journal: &'a dyn Journal,
    items: Items,
    prompts: Prompts,
    best: u64,
}

impl Details<'_> {
    /// Writes the candidates `ids` and their verdicts, in that order, for as long as there is room.
    /// The initial harness and the best, which come first, need none.
    fn write(&self, writer: &mut ReportWriter, ids: &[u64]) -> Result<()> {
        let journal = self.journal;
        let mut candidate_bytes = 0;
        let mut verdict_bytes = 0;
        let mut harnesses_written = HashSet::new();
        for id in ids {
            let is_best = *id == self.best;
            if candidate_bytes >= MAX_BYTES && !is_best {
                break;
            }
            let Some(stored) = journal.get::<Candidate>(&id.to_string())? else {
                continue;
            };
            let part = candidate::read(journal, &stored, self.prompts)?;
            candidate_bytes += BYTES_PER_PART + part.get().len();
            writer.part(&format!("candidate-{id}"), &part)?;

            // The hash becomes part of the markup, and a journal may have come from anyone.
            let is_hash = |sha256: &String| sha256.bytes().all(|byte| byte.is_ascii_hexdigit());
            if let Some(sha256) = stored.sha256.filter(is_hash)
                && (verdict_bytes < MAX_BYTES || is_best)
                && harnesses_written.insert(sha256.clone())
            {
                verdict_bytes += self.write_verdicts(writer, &sha256, is_best)?;
            }
        }
        if candidate_bytes >= MAX_BYTES || verdict_bytes >= MAX_BYTES {
            tracing::info!(
                candidate_bytes,
                verdict_bytes,
                "the report leaves some candidates out"
            );
            writer.part("cut", &to_json(&true)?)?;
        }
        Ok(())
    }

    /// Writes the verdicts of a harness, and gives the room that their list takes. If it `is_best`,
    /// the traces that the list has no room for follow, each in a part of its own.
    fn write_verdicts(
        &self,
        writer: &mut ReportWriter,
        sha256: &str,
        is_best: bool,
    ) -> Result<usize> {
        let read = |wanted| verdicts::read(self.journal, &self.items, sha256, wanted, self.prompts);
        let rows = read(0..usize::MAX)?;
        let list = to_json(&rows)?;
        writer.part(&format!("verdicts-{sha256}"), &list)?;
        for row in rows.iter().filter(|row| is_best && row.whole.is_none()) {
            let item = row.item;
            writer.part(
                &format!("trace-{sha256}-{item}"),
                &to_json(&read(item..item + 1)?)?,
            )?;
        }
        Ok(BYTES_PER_PART + BYTES_PER_LOOKUP * self.items.listed.len() + list.get().len())
    }
}

struct ReportWriter<'a> {
    out: BufWriter<File>,
    /// What errors call the file.
    path: &'a Path,
}

impl<'a> ReportWriter<'a> {
    fn start(file: File, path: &'a Path) -> Result<Self> {
        let mut out = BufWriter::new(file);
        let start = page::start(Delivery::Embedded);
        out.write_all(start.as_bytes())
            .map_err(|e| Error::unwritable(path, e))?;
        Ok(Self { out, path })
    }

    fn part(&mut self, name: &str, part: &Json) -> Result<()> {
        embed(&mut self.out, name, part).map_err(|e| Error::unwritable(self.path, e))
    }

    fn finish(mut self) -> Result<()> {
        let unwritable = |e| Error::unwritable(self.path, e);
        self.out
            .write_all(page::END.as_bytes())
            .map_err(unwritable)?;
        self.out.flush().map_err(unwritable)
    }
}

/// Writes one part, gzipped and in base64, so that no text in it can end its element.
fn embed(out: &mut impl Write, name: &str, part: &Json) -> io::Result<()> {
    write!(out, "<script type=\"application/gzip\" id=\"part-{name}\">")?;
    let mut gzip = GzEncoder::new(EncoderWriter::new(out, &BASE64_STANDARD), COMPRESSION);
    gzip.write_all(part.get().as_bytes())?;
    let mut base64 = gzip.finish()?;
    let out = base64.finish()?;
    out.write_all(b"</script>\n")
}

/// Every candidate's id, the most interesting first: the initial harness, the best one and its
/// ancestors, those that were once the best, and then the rest by score, each with its parent.
fn by_interest(head: &Value, rows: &[CandidateRow]) -> Vec<u64> {
    let mut ids = vec![0];

    let parents: HashMap<_, _> = rows.iter().map(|row| (row.id, row.parent)).collect();
    let best = head["best"]["id"].as_u64();
    let ancestors = std::iter::successors(best, |id| parents.get(id).copied().flatten());
    // The limit ends the walk even where a damaged journal's parents form a loop.
    ids.extend(ancestors.take(rows.len()));

    if let Some(leaders) = head["leaders"].as_array() {
        ids.extend(
            leaders
                .iter()
                .rev()
                .filter_map(|leader| leader["id"].as_u64()),
        );
    }

    let direction: Direction =
        serde_json::from_value(head["verifier"]["direction"].clone()).unwrap_or_default();
    let fitness = |row: &CandidateRow| match row.validation.or(row.train) {
        Some(score) => direction.fitness(score),
        None => f64::MIN,
    };
    let mut ranked: Vec<_> = rows.iter().collect();
    ranked.sort_by(|a, b| fitness(b).total_cmp(&fitness(a)));
    ids.extend(
        ranked
            .iter()
            .flat_map(|row| [Some(row.id), row.parent])
            .flatten(),
    );

    // Only the first mention of each id stays.
    let mut mentioned = HashSet::new();
    ids.retain(|id| mentioned.insert(*id));
    ids
}
