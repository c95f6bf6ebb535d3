//! `<macros>`: what makes one statement mean something different on each node.

use std::collections::BTreeMap;

use pando_types::{Result, error, fail};

/// The most levels of macros within macros. One that holds itself ends here.
const MAX_NESTING: usize = 10;

#[derive(Clone, Debug, Default)]
pub struct Macros(BTreeMap<String, String>);

impl FromIterator<(String, String)> for Macros {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl Macros {
    pub fn get(&self, name: &str) -> Result<&str> {
        let value = self.0.get(name).map(String::as_str);
        value.ok_or_else(|| error!(NO_ELEMENTS_IN_CONFIG, "There is no macro '{name}' in the configuration's <macros>"))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Replaces each `{name}`. The values in `builtin`, such as a table's name, are put in as they are.
    pub fn expand(&self, text: &str, builtin: &[(&str, &str)]) -> Result<String> {
        self.expand_within(text, builtin, 0)
    }

    fn expand_within(&self, text: &str, builtin: &[(&str, &str)], depth: usize) -> Result<String> {
        if depth > MAX_NESTING {
            fail!(INVALID_CONFIG_PARAMETER, "The macros in '{text}' refer to themselves");
        }
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once('{') {
            let Some((name, after)) = after.split_once('}') else {
                fail!(SYNTAX_ERROR, "A brace in '{text}' is not closed")
            };
            expanded += before;
            expanded += &match builtin.iter().find(|(known, _)| *known == name && !self.0.contains_key(name)) {
                Some((_, value)) => (*value).to_owned(),
                None => self.expand_within(self.get(name)?, builtin, depth + 1)?,
            };
            rest = after;
        }
        Ok(expanded + rest)
    }
}
