//! Excel workbooks. A sheet is turned into CSV, and then read like any other table.

use std::fs::File;
use std::io::BufReader;

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx, XlsxError};
use coevo_core::{Error, Result, text};
use csv::{QuoteStyle, WriterBuilder};

use super::file::{DataFile, check_unpacked_size, failed};
use super::guard::catch_panic;
use crate::value::{quote, same_name};

/// The columns that a sheet can have.
const MAX_COLUMNS: usize = 1 << 14;

type Workbook = Xlsx<BufReader<File>>;

/// The sheet called `wanted` as CSV. Without a name, it is the only sheet that holds anything.
pub fn sheet_as_csv(data: &DataFile, wanted: Option<&str>) -> Result<String> {
    let file = data.file.try_clone().map_err(failed)?;
    let mut workbook = guarded(|| Workbook::new(BufReader::new(file)))?;
    let mut names = Vec::new();
    for sheet in workbook.sheets_metadata() {
        let is_shown = sheet.visible == SheetVisible::Visible || wanted.is_some();
        if sheet.typ == SheetType::WorkSheet && is_shown {
            names.push(sheet.name.clone());
        }
    }
    if let Some(wanted) = wanted {
        let Some(name) = names.iter().find(|name| same_name(name, wanted)) else {
            return Err(Error::input(format!("there is no sheet {}", quote(wanted)))
                .hint(text::suggest(wanted, names.iter().map(String::as_str))));
        };
        return to_csv(&mut workbook, name);
    }

    let mut filled = Vec::new();
    let mut csv = String::new();
    for name in &names {
        let sheet = to_csv(&mut workbook, name)?;
        if !sheet.is_empty() {
            filled.push(quote(name));
            csv = sheet;
        }
    }
    if filled.len() > 1 {
        let cause = format!("the workbook has several sheets: {}", filled.join(", "));
        return Err(Error::input(cause)
            .hint("name one in `data.sheet`, or for `coevo new` with `--sheet NAME`"));
    }
    Ok(csv)
}

/// Reads one cell at a time, since a stray cell in a far corner would make a whole grid huge.
fn to_csv(workbook: &mut Workbook, sheet: &str) -> Result<String> {
    let mut cells = guarded(|| workbook.worksheet_cells_reader(sheet))?;
    let mut csv = WriterBuilder::new()
        .flexible(true)
        .quote_style(QuoteStyle::Always)
        .from_writer(Vec::new());
    let mut row = Vec::new();
    let mut row_number = 0;
    let mut width = 0;
    let mut end_row = |row: &mut Vec<String>| {
        // A sheet does not store the empty cells at the end of a row.
        if !row.is_empty() {
            width = row.len().max(width);
            row.resize(width, String::new());
        }
        csv.write_record(row.drain(..))
            .map_err(|e| failed(e.into()))?;
        check_unpacked_size(csv.get_ref().len() as u64)
    };
    while let Some(cell) = guarded(|| cells.next_cell())? {
        let (number, column) = cell.get_position();
        let column = column as usize;
        let text = cell_text(cell.get_value());
        if text.is_empty() || column >= MAX_COLUMNS {
            continue;
        }
        // Empty rows are kept, so that a message names a row by its number in the sheet.
        while row_number < number {
            end_row(&mut row)?;
            row_number += 1;
        }
        row.resize(row.len().max(column + 1), String::new());
        row[column] = text;
    }
    if !row.is_empty() {
        end_row(&mut row)?;
    }
    let bytes = csv.into_inner().map_err(|e| failed(e.into_error()))?;
    Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n"))
}

fn cell_text(cell: &DataRef<'_>) -> String {
    match cell {
        DataRef::Empty => String::new(),
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => number.to_string(),
        DataRef::Bool(flag) => flag.to_string().to_uppercase(),
        DataRef::SharedString(text) => text.to_string(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.clone()
        }
        DataRef::DateTime(moment) => moment_text(moment),
        DataRef::Error(error) => error.to_string(),
    }
}

/// A date as `2024-03-01`, a time as `14:30:00`, or both.
fn moment_text(moment: &ExcelDateTime) -> String {
    /// The day after the last that Excel has.
    const END_OF_CALENDAR: f64 = 2_958_466.0;
    let days = moment.as_f64();
    if !(0.0..END_OF_CALENDAR).contains(&days) {
        return days.to_string();
    }
    if moment.is_duration() || days < 1.0 {
        let seconds = (days * 86_400.0).round() as u64;
        return format!(
            "{:02}:{:02}:{:02}",
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        );
    }
    let (year, month, day, hour, minute, second, _) = moment.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    if days.fract() == 0.0 {
        return date;
    }
    format!("{date} {hour:02}:{minute:02}:{second:02}")
}

fn guarded<T>(step: impl FnOnce() -> Result<T, XlsxError>) -> Result<T> {
    catch_panic(step).map_err(|cause| {
        Error::input(format!(
            "the file is a zip archive, and no Excel workbook that can be read: {cause}"
        ))
        .hint("save it as `.xlsx` or CSV, or unpack it")
    })
}
