//! Finds a scalar function by name.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use pando_types::{Error, Result, error};

use crate::kernel::{Call, Kernel};

pub(crate) struct Entry {
    pub name: String,
    /// Whether it is given Nullable and LowCardinality types as they are. Otherwise NULL in gives NULL out.
    pub sees_nulls: bool,
    pub resolve: Box<Resolver>,
}

type Resolver = dyn Fn(&Call) -> Result<Kernel> + Send + Sync;

/// Entries by each of their names, in lower case.
#[derive(Default)]
pub(crate) struct Registry(HashMap<String, Arc<Entry>>);

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    crate::scalar::register(&mut registry);
    registry
});

impl Registry {
    /// `names` is the function's name and then its aliases, separated by spaces.
    pub fn add(&mut self, names: &str, resolve: impl Fn(&Call) -> Result<Kernel> + Send + Sync + 'static) {
        self.insert(names, false, Box::new(resolve));
    }

    pub fn add_seeing_nulls(&mut self, names: &str, resolve: impl Fn(&Call) -> Result<Kernel> + Send + Sync + 'static) {
        self.insert(names, true, Box::new(resolve));
    }

    fn insert(&mut self, names: &str, sees_nulls: bool, resolve: Box<Resolver>) {
        let name = names.split(' ').next().unwrap_or(names).to_owned();
        let entry = Arc::new(Entry { name, sees_nulls, resolve });
        for name in names.split(' ') {
            let earlier = self.0.insert(name.to_ascii_lowercase(), entry.clone());
            assert!(earlier.is_none(), "{name} is declared twice");
        }
    }
}

pub(crate) fn find(name: &str) -> Result<&'static Entry> {
    REGISTRY.0.get(&name.to_ascii_lowercase()).map(Arc::as_ref).ok_or_else(|| unknown(name))
}

/// Every function's name, in order, and whether it is an aggregate.
pub fn function_names() -> Vec<(&'static str, bool)> {
    let scalars = REGISTRY.0.values().map(|entry| (entry.name.as_str(), false));
    let mut names: Vec<_> = scalars.chain(crate::aggregate::names().map(|name| (name, true))).collect();
    names.sort_unstable();
    names.dedup();
    names
}

fn unknown(name: &str) -> Error {
    let distances = function_names().into_iter().map(|(known, _)| (strsim::damerau_levenshtein(name, known), known));
    let nearest = distances.min().filter(|(distance, _)| *distance <= 1 + name.len() / 4);
    let hint = nearest.map(|(_, known)| format!(". Maybe you meant: {known}")).unwrap_or_default();
    error!(UNKNOWN_FUNCTION, "Function {name} does not exist or is not supported{hint}")
}
