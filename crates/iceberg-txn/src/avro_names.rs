//! Partition field names in manifests.
//!
//! Avro takes only identifiers, so Java escapes the rest. The `iceberg` crate does not: it writes
//! manifests that nothing can read, and reads the values of such fields as null. It also refuses a
//! manifest in which a dropped v1 field has the name of its column.

use iceberg::spec::PartitionSpec;
use serde_json::Value as Json;

use crate::error::{Error, Result};

const MAGIC: &[u8] = b"Obj\x01";

/// The spec with the field names that its manifests have.
pub(crate) fn escaped_spec(spec: &PartitionSpec) -> Result<PartitionSpec> {
    let mut json = serde_json::to_value(spec)?;
    escape_fields(&mut json["fields"])?;
    Ok(serde_json::from_value(json)?)
}

/// A manifest whose header the `iceberg` crate can bind to its entries.
pub(crate) fn readable(manifest: &[u8]) -> Result<Vec<u8>> {
    let mut rest = manifest.strip_prefix(MAGIC).ok_or_else(damaged)?;
    let mut output = MAGIC.to_vec();
    // The header is a map, in blocks that each start with their number of entries.
    while let entries = read_long(&mut rest)?
        && entries != 0
    {
        if entries < 0 {
            read_long(&mut rest)?;
        }
        write_length(entries.unsigned_abs() as usize, &mut output);
        for _ in 0..entries.unsigned_abs() {
            let (key, value) = (read_bytes(&mut rest)?, read_bytes(&mut rest)?);
            for bytes in [key, &mend(key, value)?] {
                write_length(bytes.len(), &mut output);
                output.extend(bytes);
            }
        }
    }
    write_length(0, &mut output);
    output.extend(rest);
    Ok(output)
}

fn mend(key: &[u8], value: &[u8]) -> Result<Vec<u8>> {
    if key != b"schema" && key != b"partition-spec" {
        return Ok(value.to_vec());
    }
    let mut json: Json = serde_json::from_slice(value)?;
    match json.get_mut("fields").and_then(Json::as_array_mut) {
        // Columns are found by id, so any names will do that no partition field has.
        Some(columns) => columns
            .iter_mut()
            .filter(|column| column.is_object())
            .for_each(|column| column["name"] = format!("#{}", column["id"]).into()),
        None => escape_fields(&mut json)?,
    }
    Ok(serde_json::to_vec(&json)?)
}

fn escape_fields(fields: &mut Json) -> Result<()> {
    for name in
        fields.as_array_mut().into_iter().flatten().filter_map(|field| field.get_mut("name"))
    {
        *name = escape(name.as_str().unwrap_or_default())?.into();
    }
    Ok(())
}

fn escape(name: &str) -> Result<String> {
    // Java leaves other alphabets as they are, which the Avro crate rejects.
    if !name.is_ascii() {
        return Err(Error::unsupported(format!(
            "partition field '{name}', whose name is not ASCII,"
        )));
    }
    let escaped = name.char_indices().map(|(index, character)| match character {
        '0'..='9' if index == 0 => format!("_{character}"),
        '0'..='9' | 'a'..='z' | 'A'..='Z' | '_' => character.into(),
        _ => format!("_x{:X}", u32::from(character)),
    });
    Ok(escaped.collect())
}

fn damaged() -> Error {
    Error::invalid("the file is cut short, or is not a manifest")
}

fn read_long(input: &mut &[u8]) -> Result<i64> {
    let length = input.iter().take(10).position(|byte| *byte < 0x80).ok_or_else(damaged)? + 1;
    let bytes = input.split_off(..length).ok_or_else(damaged)?;
    let zigzag = bytes.iter().rev().fold(0u64, |high, byte| high << 7 | u64::from(byte & 0x7f));
    Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn read_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = usize::try_from(read_long(input)?).map_err(|_| damaged())?;
    input.split_off(..length).ok_or_else(damaged)
}

fn write_length(length: usize, output: &mut Vec<u8>) {
    let mut zigzag = length << 1;
    while zigzag >= 0x80 {
        output.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    output.push(zigzag as u8);
}
