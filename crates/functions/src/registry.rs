//! Finds a function by name.

use std::collections::HashMap;
use std::sync::LazyLock;

use pando_types::{Error, Result, error, fail};

use crate::kernel::{Call, Kernel};

pub(crate) struct Entry {
    pub listing: Listing,
    /// Whether it is given Nullable and LowCardinality types as they are. Otherwise NULL in gives NULL out.
    pub sees_nulls: bool,
    pub resolve: Box<Resolver>,
}

/// What the reference page and `system.functions` say of a function.
#[derive(Clone)]
pub struct Listing {
    pub name: String,
    pub aliases: Vec<String>,
    pub family: &'static str,
}

impl Listing {
    /// `names` is the function's name and then its aliases, separated by spaces.
    pub(crate) fn new(family: &'static str, names: &str) -> Self {
        let mut names = names.split(' ').map(str::to_owned);
        Self { name: names.next().unwrap_or_default(), aliases: names.collect(), family }
    }
}

type Resolver = dyn Fn(&Call) -> Result<Kernel> + Send + Sync;

#[derive(Default)]
pub(crate) struct Registry {
    entries: Vec<Entry>,
    /// Each entry's place, by each of its names in lower case.
    places: HashMap<String, usize>,
    /// The family of the entries being added. Without one, they are the engine's own and are not listed.
    pub family: &'static str,
}

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    crate::scalar::register(&mut registry);
    registry
});

impl Registry {
    pub fn add(&mut self, names: &str, resolve: impl Fn(&Call) -> Result<Kernel> + Send + Sync + 'static) {
        self.insert(names, false, Box::new(resolve));
    }

    pub fn add_seeing_nulls(&mut self, names: &str, resolve: impl Fn(&Call) -> Result<Kernel> + Send + Sync + 'static) {
        self.insert(names, true, Box::new(resolve));
    }

    /// Functions that have no kernel, since the binder turns them into something else if it is given `needs`.
    pub fn add_bound(&mut self, needs: &'static str, functions: &[&str]) {
        for names in functions {
            self.add_seeing_nulls(names, move |call| fail!(BAD_ARGUMENTS, "Function {} needs {needs}", call.name));
        }
    }

    fn insert(&mut self, names: &str, sees_nulls: bool, resolve: Box<Resolver>) {
        for name in names.split(' ') {
            let earlier = self.places.insert(name.to_ascii_lowercase(), self.entries.len());
            assert!(earlier.is_none(), "{name} is declared twice");
        }
        self.entries.push(Entry { listing: Listing::new(self.family, names), sees_nulls, resolve });
    }

    fn get(&self, name: &str) -> Option<&Entry> {
        self.places.get(&name.to_ascii_lowercase()).map(|&place| &self.entries[place])
    }
}

pub(crate) fn find(name: &str) -> Result<&'static Entry> {
    REGISTRY.get(name).ok_or_else(|| unknown(name))
}

/// The name that a scalar or window function has whichever alias calls it. Other names are returned as they are.
pub fn canonical_name(name: &str) -> &str {
    REGISTRY.get(name).map_or(name, |entry| &entry.listing.name)
}

/// Every function, family by family.
pub fn listings() -> &'static [Listing] {
    static ALL: LazyLock<Vec<Listing>> = LazyLock::new(|| {
        let scalars = REGISTRY.entries.iter().map(|entry| entry.listing.clone());
        scalars.filter(|listing| !listing.family.is_empty()).chain(crate::aggregate::listings()).collect()
    });
    &ALL
}

/// Every function's name, in order, and whether it is an aggregate.
pub fn function_names() -> Vec<(&'static str, bool)> {
    let mut names: Vec<_> = listings().iter().map(|one| (one.name.as_str(), crate::is_aggregate(&one.name))).collect();
    names.sort_unstable();
    names
}

fn unknown(name: &str) -> Error {
    let distances = listings().iter().map(|known| (strsim::damerau_levenshtein(name, &known.name), &known.name));
    let nearest = distances.min().filter(|(distance, _)| *distance <= 1 + name.len() / 4);
    let hint = nearest.map(|(_, known)| format!(". Maybe you meant: {known}")).unwrap_or_default();
    error!(UNKNOWN_FUNCTION, "Function {name} does not exist or is not supported{hint}")
}
