//! Keeps what was made of a pattern, from row to row and from batch to batch.

use pando_types::Result;
use regex_automata::util::pool::{Pool, PoolGuard};

use crate::columns::Datum;

type Copier<T> = Box<dyn Fn() -> T + Send + Sync>;

/// A copy for each thread. A regular expression learns as it searches, and threads would fight over a shared one.
pub(super) struct Copies<T>(Pool<T, Copier<T>>);

impl<T: Clone + Send + Sync + 'static> Copies<T> {
    pub fn new(original: T) -> Self {
        Self(Pool::new(Box::new(move || original.clone())))
    }

    pub fn lend(&self) -> PoolGuard<'_, T, Copier<T>> {
        self.0.get()
    }
}

/// What `compile` makes of an argument's text: once if it is a constant, and else whenever it differs from the row before.
pub(super) struct Compiled<T> {
    constant: Option<Copies<T>>,
    compile: Box<Compiler<T>>,
}

type Compiler<T> = dyn Fn(&[u8]) -> Result<T> + Send + Sync;

impl<T: Clone + Send + Sync + 'static> Compiled<T> {
    pub fn new(
        argument: &crate::Argument,
        compile: impl Fn(&[u8]) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let constant = argument.constant.as_ref().and_then(|value| value.as_bytes()).map(&compile).transpose()?;
        Ok(Self { constant: constant.map(Copies::new), compile: Box::new(compile) })
    }

    pub fn constant(&self) -> Option<PoolGuard<'_, T, Copier<T>>> {
        self.constant.as_ref().map(Copies::lend)
    }

    pub fn reader<'a>(&'a self, argument: &'a Datum) -> PatternReader<'a, T> {
        PatternReader { constant: self.constant(), compile: &*self.compile, argument, latest: None }
    }
}

pub(super) struct PatternReader<'a, T: Send> {
    constant: Option<PoolGuard<'a, T, Copier<T>>>,
    compile: &'a Compiler<T>,
    argument: &'a Datum,
    latest: Option<(&'a [u8], T)>,
}

impl<T: Send> PatternReader<'_, T> {
    #[inline]
    pub fn at(&mut self, row: usize) -> Result<&T> {
        if let Some(constant) = &self.constant {
            return Ok(constant);
        }
        let text = self.argument.strings()(row);
        let known = self.latest.take().filter(|(latest, _)| *latest == text);
        let latest = known.map_or_else(|| (self.compile)(text).map(|made| (text, made)), Ok)?;
        Ok(&self.latest.insert(latest).1)
    }
}
