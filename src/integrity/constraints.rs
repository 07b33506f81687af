//! Which properties of an output schema ask for a form of text that a mask may not have.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use crate::mcp::json::Json;

/// No mask is shorter, so a `minLength` up to this one holds.
const SHORTEST_MASK: u64 = "[REDACTED:x]".len() as u64;

/// The names of those properties, with `*` for the result as a whole.
pub(super) fn find_constrained(schema: Json<'_>) -> Vec<String> {
    let root = Part::Definition("#".into());
    let mut survey = Survey { definitions: HashSet::from([root.clone()]), ..Survey::default() };
    survey.visit(schema, &root);
    let Survey { mut constrained, mut users, definitions } = survey;
    users.entry(root).or_default().push(Part::Property("*".into()));

    // A reference that leads elsewhere may lead to anything.
    constrained.extend(users.keys().filter(|target| !definitions.contains(target)).cloned());
    let mut names = BTreeSet::new();
    while let Some(part) = constrained.pop() {
        match part {
            Part::Property(name) => drop(names.insert(name)),
            definition => constrained.extend(users.remove(&definition).unwrap_or_default()),
        }
    }
    names.iter().map(|name| name.to_string()).collect()
}

/// What a keyword applies to.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Part {
    Property(Rc<str>),
    /// By the `$ref` that leads to it. It constrains only the properties that refer to it.
    Definition(Rc<str>),
}

#[derive(Default)]
struct Survey {
    constrained: Vec<Part>,
    definitions: HashSet<Part>,
    /// The parts that refer to each definition.
    users: HashMap<Part, Vec<Part>>,
}

impl Survey {
    fn visit(&mut self, schema: Json<'_>, part: &Part) {
        schema.items().for_each(|item| self.visit(item, part));
        for (keyword, value) in schema.members() {
            match &*keyword {
                "properties" => {
                    value.members().for_each(|(name, schema)| self.visit(schema, &Part::Property(name.into())))
                }
                "patternProperties" => value.members().for_each(|(_, schema)| self.visit(schema, part)),
                "$defs" | "definitions" => value.members().for_each(|(name, schema)| {
                    let definition = Part::Definition(format!("#/{keyword}/{name}").into());
                    self.visit(schema, &definition);
                    self.definitions.insert(definition);
                }),
                "$ref" | "$dynamicRef" => {
                    let target = Part::Definition(value.as_str().unwrap_or_default().into());
                    self.users.entry(target).or_default().push(part.clone());
                }
                "minLength" if value.raw().parse().is_ok_and(|length: u64| length <= SHORTEST_MASK) => {}
                "pattern" | "format" | "enum" | "const" | "minLength" | "maxLength" | "uniqueItems" => {
                    self.constrained.push(part.clone());
                }
                "default" | "examples" => {}
                _ => self.visit(value, part),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::mcp::json::{Document, Strictness};

    fn constrained(schema: Value) -> Vec<String> {
        super::find_constrained(Document::parse(&schema.to_string(), Strictness::STORED).unwrap().root())
    }

    #[test]
    fn a_definition_constrains_only_what_refers_to_it() {
        let schema = json!({
            "$defs": {
                "State": { "enum": ["open"] },
                "States": { "items": { "anyOf": [{ "$ref": "#/$defs/State" }, { "$ref": "#/$defs/States" }] } },
                "Owner": { "properties": { "id": { "format": "uuid" }, "note": { "minLength": 1 } } },
            },
            "properties": {
                "history": { "$ref": "#/$defs/States" },
                "owner": { "$ref": "#/$defs/Owner" },
                "children": { "items": { "$ref": "#" } },
                "elsewhere": { "$ref": "other.json" },
                "text": { "type": "string" },
            },
        });
        assert_eq!(constrained(schema), ["elsewhere", "history", "id"]);
        assert_eq!(constrained(json!({ "additionalProperties": { "pattern": "^a" } })), ["*"]);
    }
}
