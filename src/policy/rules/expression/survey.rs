//! One pass over a parsed expression: it checks the names, notes what is read, and puts the stand-ins in.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use regex::Regex;

use super::functions::{AMONG, ENV, EQUAL, MATCHES, UNEQUAL};
use crate::settings::problem::suggestion;

pub(super) const VARIABLES: [&str; 5] = ["args", "tool", "server", "agent", "claims"];

/// The interpreter recurses, so this bounds the stack that a call needs.
const DEEPEST: usize = 32;

#[derive(Default)]
pub(super) struct Survey {
    /// Each variable that is read, with the field that is read of it, or none if all of it may be.
    pub(super) variables: Vec<(&'static str, Option<String>)>,
    /// The keys that are looked up by name.
    pub(super) keys: Vec<String>,
    pub(super) regexes: Vec<Regex>,
    /// The names that enclosing macros have bound.
    bound: Vec<String>,
    depth: usize,
}

impl Survey {
    pub(super) fn of(tree: &mut IdedExpr) -> Result<Self, String> {
        let mut survey = Self::default();
        survey.visit(tree, None)?;
        Ok(survey)
    }

    pub(super) fn uses(&self, variable: &str) -> bool {
        self.variables.iter().any(|(used, _)| *used == variable)
    }

    pub(super) fn reads(&self, variable: &str, field: &str) -> bool {
        self.variables.iter().any(|(used, read)| *used == variable && read.as_ref().is_none_or(|read| read == field))
    }

    /// `field` is what the enclosing expression selects from this one.
    fn visit(&mut self, tree: &mut IdedExpr, field: Option<&str>) -> Result<(), String> {
        if self.depth == DEEPEST {
            return Err(format!("this nests more than {DEEPEST} levels deep; split it into several rules"));
        }
        self.depth += 1;
        self.visit_node(&mut tree.expr, field)?;
        self.depth -= 1;
        Ok(())
    }

    fn visit_node(&mut self, node: &mut Expr, field: Option<&str>) -> Result<(), String> {
        match node {
            Expr::Literal(_) => Ok(()),
            Expr::Ident(name) => self.name(name, field),
            Expr::Select(select) => {
                self.keys.push(select.field.clone());
                self.visit(&mut select.operand, Some(&select.field))
            }
            Expr::Call(call) => self.call(call),
            Expr::List(list) => self.visit_all(&mut list.elements),
            Expr::Map(map) => map.entries.iter_mut().try_for_each(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => self.visit_all([&mut entry.key, &mut entry.value]),
                EntryExpr::StructField(_) => Err("a map needs quoted keys".into()),
            }),
            Expr::Comprehension(each) => {
                self.visit_all([&mut each.iter_range, &mut each.accu_init])?;
                let outside = self.bound.len();
                self.bound.extend([&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).cloned());
                self.visit_all([&mut each.loop_cond, &mut each.loop_step, &mut each.result])?;
                self.bound.truncate(outside);
                Ok(())
            }
            Expr::Struct(_) | Expr::Unspecified => Err("messages such as `Name{...}` can't be used here".into()),
        }
    }

    fn visit_all<'t>(&mut self, trees: impl IntoIterator<Item = &'t mut IdedExpr>) -> Result<(), String> {
        trees.into_iter().try_for_each(|tree| self.visit(tree, None))
    }

    fn name(&mut self, name: &str, field: Option<&str>) -> Result<(), String> {
        if self.bound.iter().any(|bound| bound == name) || ENV.types().find_type(name).is_some() {
            return Ok(());
        }
        let variable = VARIABLES.into_iter().find(|variable| *variable == name).ok_or_else(|| {
            let known = "`args`, `tool`, `server`, `agent` and `claims`";
            format!("`{name}` is unknown: an expression can read {known}{}", suggestion(name, VARIABLES))
        })?;
        self.variables.push((variable, field.map(String::from)));
        Ok(())
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<(), String> {
        let name = call.func_name.as_str();
        let key = match name {
            operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT => call.args.last(),
            operators::IN => call.args.first(),
            _ => None,
        };
        self.keys.extend(key.and_then(string).map(String::from));
        let is_operator = !name.starts_with(char::is_alphabetic);
        match name {
            operators::EQUALS => call.func_name = EQUAL.into(),
            operators::NOT_EQUALS => call.func_name = UNEQUAL.into(),
            operators::IN => call.func_name = AMONG.into(),
            "matches" => self.compile_regex(call)?,
            _ if is_operator || ENV.function(name).is_some() => {}
            _ => return Err(format!("there is no function `{name}`")),
        }
        self.visit_all(call.target.as_deref_mut().into_iter().chain(&mut call.args))
    }

    /// CEL's own `matches` compiles its pattern on every call.
    fn compile_regex(&mut self, call: &mut CallExpr) -> Result<(), String> {
        const USAGE: &str = "`matches` takes one regular expression, written out as a string";
        call.args.splice(..0, call.target.take().map(|target| *target));
        let [_, pattern] = &mut call.args[..] else { return Err(USAGE.into()) };
        let regex = Regex::new(string(pattern).ok_or(USAGE)?).map_err(|error| error.to_string())?;
        pattern.expr = Expr::Literal(LiteralValue::UInt((self.regexes.len() as u64).into()));
        self.regexes.push(regex);
        call.func_name = MATCHES.into();
        Ok(())
    }
}

fn string(tree: &IdedExpr) -> Option<&str> {
    match &tree.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}
