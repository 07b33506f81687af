//! The variables saved in the config's `env_file`.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::tree::{Node, Value};
use super::{Env, paths, variables};
use crate::settings::problem::{KeyPath, Problem};
use crate::text;

/// A missing file is no mistake: it is kept out of version control, and the environment may do instead.
pub(super) fn read(tree: &Node, folder: Option<&Path>, env: Env<'_>) -> Result<HashMap<String, String>, Problem> {
    let at = KeyPath::new("env_file");
    let (Some(_), Node { value: Value::Text(path), .. }) = tree.nearest(&at) else { return Ok(HashMap::new()) };
    let read = || {
        let path = variables::interpolate(path, env).map_err(io::Error::other)?;
        parse(&text::read_file(&paths::absolute(path.as_ref(), folder, env)?)?)
    };
    match read() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(HashMap::new()),
        result => {
            result.map(HashMap::from_iter).map_err(|error| Problem { at, message: format!("cannot read it: {error}") })
        }
    }
}

/// Reads `NAME=value` lines. An error does not repeat the line.
pub(crate) fn parse(text: &str) -> io::Result<Vec<(String, String)>> {
    let mut variables = Vec::<(String, String)>::new();
    for variable in dotenvy::from_read_iter(text.as_bytes()) {
        variables.push(variable.map_err(|_| {
            let entry =
                variables.last().map_or("the first entry".into(), |(name, _)| format!("the entry after {name}"));
            io::Error::other(format!("{entry} is not NAME=value; put a value with spaces in 'single quotes'"))
        })?);
    }
    Ok(variables)
}
