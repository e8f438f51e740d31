//! Parquet. Its library panics on some damaged files, so each call into it is guarded.

use coevo_core::{Error, Result};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::RowIter;
use serde_json::{Map, Value};

use super::file::{DataFile, failed};
use super::guard::catch_panic;
use super::{At, MAX_RECORDS, MAX_UNPACKED, Row, Rows, too_large};

pub fn read(data: &DataFile, rows: Rows) -> Result<()> {
    let file = data.file.try_clone().map_err(failed)?;
    let reader = guarded(|| SerializedFileReader::new(file))?;
    let groups = reader.metadata().row_groups();
    let bytes = groups.iter().fold(0_u64, |sum, group| {
        sum.saturating_add(group.total_byte_size().unsigned_abs())
    });
    if bytes > MAX_UNPACKED || reader.metadata().file_metadata().num_rows() > MAX_RECORDS as i64 {
        return Err(too_large(format_args!(
            "{MAX_RECORDS} records and {} GiB of Parquet",
            MAX_UNPACKED >> 30
        )));
    }
    let mut records = guarded(|| RowIter::from_file(None, &reader))?;
    for number in 1.. {
        let next = || Ok(records.next().transpose()?.as_ref().map(fields));
        let Some(fields) = guarded(next)? else {
            break;
        };
        if !fields.values().all(Value::is_null) {
            rows(Row::held(fields.into(), At::Record(number)))?;
        }
    }
    Ok(())
}

fn fields(row: &parquet::record::Row) -> Map<String, Value> {
    row.get_column_iter()
        .map(|(name, field)| (name.clone(), value(field)))
        .collect()
}

fn value(field: &Field) -> Value {
    match field {
        // A cast to 64 bits would turn 0.1 into 0.10000000149, so it goes through text.
        Field::Float(number) => number
            .to_string()
            .parse::<f64>()
            .map_or(Value::Null, Value::from),
        // Some writers store text as plain bytes.
        Field::Bytes(bytes) => bytes
            .as_utf8()
            .map_or_else(|_| field.to_json_value(), Value::from),
        Field::Group(row) => fields(row).into(),
        Field::ListInternal(list) => list.elements().iter().map(value).collect(),
        _ => field.to_json_value(),
    }
}

fn guarded<T>(step: impl FnOnce() -> parquet::errors::Result<T>) -> Result<T> {
    catch_panic(step).map_err(|cause| {
        Error::input(format!("the Parquet file cannot be read: {cause}"))
            .hint("download it again, or write it with Snappy, gzip, LZ4 or Zstandard compression")
    })
}
