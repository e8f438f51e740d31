//! What a policy may know of how a task calls its harness: the item, the output and the tools.
//!
//! Only training records are read here, and of those only the names and the types of the fields
//! that a guest sees. The keys of a nested object are left out, since they can be data.

use std::collections::BTreeSet;

use coevo_core::Result;
use coevo_core::service::verifier::{Aggregate, Split};
use serde_json::Value;

use crate::Loaded;
use crate::data::seeds;
use crate::fields::{Fields, Node};
use crate::scripts::TOOLS;

/// How many training records are read for the types of their inputs.
const SAMPLED_RECORDS: usize = 100;
/// How many of those also have their attachments read, which can be megabytes each.
const SAMPLED_ATTACHMENTS: usize = 3;
/// How many levels of arrays and objects a type describes.
const MAX_DEPTH: usize = 3;

/// How a task calls its harness.
pub struct Interface<'a> {
    /// Whether `solve(item)` is called. If not, an evaluator is given the program as a file.
    pub calls_solve: bool,
    /// What `solve` must return, where the verifier's kind fixes that.
    pub expected_output: Option<&'static str>,
    pub aggregate: Aggregate,
    pub fields: Vec<Field>,
    /// The tools of the verifier's kind, granted or not.
    pub built_in_tools: Vec<ToolDescription>,
    /// The text of `tools.py`. A policy may see its signatures and docstrings, and nothing else.
    pub tools_source: Option<&'a str>,
}

/// One field of an item.
pub struct Field {
    pub name: String,
    /// Such as `array of (string or null)`. It is unknown for a field that `prepare` makes.
    pub json_type: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolDescription {
    pub name: String,
    /// Its parameters and its result, as Python writes them: `(query: str) -> dict`.
    pub signature: String,
    pub docstring: String,
}

impl Loaded {
    pub fn interface(&self) -> Result<Interface<'_>> {
        Ok(Interface {
            calls_solve: self.kind.calls_solve(),
            expected_output: self.kind.expected_output(),
            aggregate: self.manifest.aggregate,
            fields: self.fields()?,
            built_in_tools: self.kind.describe_tools(),
            tools_source: self.task.scripts.get(TOOLS).map(String::as_str),
        })
    }

    fn fields(&self) -> Result<Vec<Field>> {
        // `prepare` may add or replace any input, and running it needs a sandbox.
        if self.preparer.is_some() {
            return Ok(untyped(seeds::inputs(&self.task)));
        }
        let training = &self.items[&Split::Train];
        if training.is_empty() {
            let mut names = self.task.data.inputs.clone();
            names.extend(self.task.data.choices.clone());
            return Ok(untyped(names));
        }
        let mut seen = Vec::new();
        for (index, item) in training.iter().take(SAMPLED_RECORDS).enumerate() {
            let record = self.read(item)?;
            observe(&mut seen, &record.input);
            if index < SAMPLED_ATTACHMENTS {
                observe(&mut seen, &self.format.attachments(&record)?);
            }
        }
        let field = |(name, types): (String, Types)| Field {
            name,
            json_type: Some(types.names().join(" or ")),
        };
        Ok(seen.into_iter().map(field).collect())
    }
}

fn untyped(names: Vec<String>) -> Vec<Field> {
    let field = |name| Field {
        name,
        json_type: None,
    };
    names.into_iter().map(field).collect()
}

/// Adds the types of `fields` to those `seen`, which keep the order in which they first came.
fn observe(seen: &mut Vec<(String, Types)>, fields: &Fields) {
    for (name, value) in fields.iter() {
        let known = seen.iter().position(|(known, _)| known == name);
        let index = known.unwrap_or(seen.len());
        if known.is_none() {
            seen.push((name.clone(), Types::default()));
        }
        let (_, types) = &mut seen[index];
        types.add(value.node(), MAX_DEPTH);
    }
}

/// The JSON types that have been seen in one position.
#[derive(Default)]
struct Types {
    scalars: BTreeSet<&'static str>,
    /// Set once an array has been seen: the types of the elements.
    array: Option<Box<Types>>,
    /// Set once an object has been seen: the types of the values.
    object: Option<Box<Types>>,
}

impl Types {
    fn add(&mut self, node: Node<'_>, depth: usize) {
        match node {
            Node::Scalar(scalar) => {
                self.scalars.insert(scalar_type(&scalar));
            }
            Node::Array(array) => {
                let elements = array.elements();
                self.array.get_or_insert_default().add_all(elements, depth);
            }
            Node::Object(object) => {
                let values = object.sorted_entries().map(|(_, value)| value);
                self.object.get_or_insert_default().add_all(values, depth);
            }
        }
    }

    fn add_all<'a>(&mut self, nodes: impl Iterator<Item = Node<'a>>, depth: usize) {
        if depth == 0 {
            return;
        }
        for node in nodes {
            self.add(node, depth - 1);
        }
    }

    fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.scalars.iter().map(|name| name.to_string()).collect();
        for (container, inner) in [("array", &self.array), ("object", &self.object)] {
            let Some(inner) = inner else { continue };
            names.push(match inner.names().as_slice() {
                [] => container.into(),
                [only] => format!("{container} of {only}"),
                several => format!("{container} of ({})", several.join(" or ")),
            });
        }
        names
    }
}

fn scalar_type(scalar: &Value) -> &'static str {
    match scalar {
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "float",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        _ => "null",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fields::FieldValue;

    #[test]
    fn a_type_covers_every_value_and_names_no_key() {
        let mut types = Types::default();
        let deep = json!([[[[1]]]]);
        for value in [json!(null), json!([]), json!({"a": 1, "b": 0.5}), deep] {
            types.add(FieldValue::from(value).node(), MAX_DEPTH);
        }
        assert_eq!(
            types.names(),
            [
                "null",
                "array of array of array of array",
                "object of (float or integer)"
            ]
        );
    }
}
