//! What a family of functions sees of a call, and what it gives back.

use std::ops::RangeInclusive;

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use pando_types::{DataType, Error, Result, TimeZone, Value, error, fail};

use crate::columns::{self, Datum, Joined, Number};

pub(crate) const MANY: usize = usize::MAX;

/// What is known of an argument before the query runs.
#[derive(Clone, Debug)]
pub struct Argument {
    pub ty: DataType,
    pub constant: Option<Value>,
}

impl From<DataType> for Argument {
    fn from(ty: DataType) -> Self {
        Self { ty, constant: None }
    }
}

/// A call that is being resolved.
#[derive(Clone)]
pub(crate) struct Call<'a> {
    pub name: &'a str,
    pub arguments: Vec<Argument>,
    /// The server's.
    pub zone: TimeZone,
    /// Whether an argument was Nullable before that was taken off.
    pub has_nullable: bool,
}

impl Call<'_> {
    pub fn count(&self, allowed: RangeInclusive<usize>) -> Result<usize> {
        let (name, given) = (self.name, self.arguments.len());
        let wanted = match (*allowed.start(), *allowed.end()) {
            _ if allowed.contains(&given) => return Ok(given),
            (fewest, MANY) => format!("at least {fewest}"),
            (fewest, most) if fewest == most => fewest.to_string(),
            (fewest, most) => format!("{fewest} to {most}"),
        };
        fail!(NUMBER_OF_ARGUMENTS_DOESNT_MATCH, "Function {name} takes {wanted} arguments, not {given}")
    }

    pub fn ty(&self, index: usize) -> &DataType {
        &self.arguments[index].ty
    }

    pub fn types(&self) -> impl Iterator<Item = &DataType> + Clone {
        self.arguments.iter().map(|argument| &argument.ty)
    }

    /// Checks that there is one argument for each test, of which the last `optional` may be missing.
    pub fn expect_some(&self, tests: &[fn(&DataType) -> bool], optional: usize) -> Result<usize> {
        let given = self.count(tests.len() - optional..=tests.len())?;
        if self.types().zip(tests).all(|(ty, test)| test(ty)) { Ok(given) } else { Err(self.illegal()) }
    }

    pub fn expect(&self, tests: &[fn(&DataType) -> bool]) -> Result<()> {
        self.expect_some(tests, 0).map(drop)
    }

    pub fn illegal(&self) -> Error {
        let types: Vec<_> = self.types().map(DataType::to_string).collect();
        error!(
            ILLEGAL_TYPE_OF_ARGUMENT,
            "Function {} does not take arguments of type ({})",
            self.name,
            types.join(", ")
        )
    }

    pub fn constant<'a, T>(&'a self, index: usize, kind: &str, read: impl Fn(&'a Value) -> Option<T>) -> Result<T> {
        let value = self.arguments.get(index).and_then(|argument| read(argument.constant.as_ref()?));
        value.ok_or_else(|| {
            error!(ILLEGAL_COLUMN, "Argument {} of function {} must be a constant {kind}", index + 1, self.name)
        })
    }

    pub fn text(&self, index: usize) -> Result<&str> {
        self.constant(index, "string", Value::as_str)
    }

    pub fn bytes(&self, index: usize) -> Result<&[u8]> {
        self.constant(index, "string", Value::as_bytes)
    }

    pub fn integer(&self, index: usize) -> Result<i64> {
        self.constant(index, "integer", Value::as_i64)
    }

    /// The zone named by the optional argument at `index`, or else by the first argument that has one.
    pub fn named_zone(&self, index: usize) -> Result<Option<TimeZone>> {
        if index < self.arguments.len() && !self.text(index)?.is_empty() {
            self.text(index)?.parse().map(Some)
        } else {
            Ok(self.types().find_map(DataType::zone))
        }
    }
}

pub(crate) fn any(_: &DataType) -> bool {
    true
}

pub(crate) type Run = dyn Fn(&[Datum], usize) -> Result<ArrayRef> + Send + Sync;

/// A function's loop for one set of argument types.
///
/// Unless the function is volatile, either some argument is a whole column or there is exactly one row.
pub(crate) struct Kernel {
    pub result: DataType,
    /// The types that the leading arguments are cast to first.
    pub takes: Vec<DataType>,
    pub run: Box<Run>,
    pub traits: Traits,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traits {
    pub can_fail: bool,
    pub volatile: bool,
    pub rising: bool,
    pub costly: bool,
    pub takes_bits: bool,
    pub keeps_dictionary: bool,
}

impl Kernel {
    pub fn new(result: DataType, run: impl Fn(&[Datum], usize) -> Result<ArrayRef> + Send + Sync + 'static) -> Self {
        Self { result, takes: Vec::new(), run: Box::new(run), traits: Traits::default() }
    }

    /// The first argument's array, under another type.
    pub fn identity(result: DataType) -> Self {
        Self::new(result, |args, rows| args[0].clone().into_array(rows))
    }

    pub fn constant(result: DataType, value: impl Into<Value>) -> Result<Self> {
        let constant = Datum::constant(&result, &value.into())?;
        Ok(Self::new(result, move |_, rows| constant.clone().into_array(rows)))
    }

    pub fn unary<T: Number, U: Number>(result: DataType, f: impl Fn(T) -> U + Send + Sync + 'static) -> Self {
        Self::new(result, move |args, _| Ok(U::array(columns::map(T::slice(&args[0].array), &f))))
    }

    pub fn binary<A: Number, B: Number, U: Number>(
        result: DataType,
        f: impl Fn(A, B) -> U + Send + Sync + 'static,
    ) -> Self {
        Self::new(result, move |args, _| Ok(U::array(columns::map_pairs(&args[0], &args[1], &f))))
    }

    /// A function that is undefined for some numbers, where it gives `error`.
    pub fn partial<A: Number, B: Number, U: Number>(
        result: DataType,
        error: Error,
        f: impl Fn(A, B) -> Option<U> + Send + Sync + 'static,
    ) -> Self {
        Self::new(result, move |args, _| {
            let failed = std::cell::Cell::new(false);
            let total = |a, b| f(a, b).unwrap_or_else(|| (failed.set(true), U::default()).1);
            let results = columns::map_pairs(&args[0], &args[1], total);
            if failed.get() { Err(error.clone()) } else { Ok(U::array(results)) }
        })
        .can_fail()
    }

    /// A number for each string of the first argument.
    pub fn of_string<U: Number>(result: DataType, f: impl Fn(&[u8]) -> U + Send + Sync + 'static) -> Self {
        Self::new(result, move |args, _| Ok(U::array(args[0].array.as_binary_view().bytes_iter().map(&f).collect())))
            .costly()
    }

    pub fn string_test(holds: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Self {
        Self::new(DataType::UInt8, move |args, rows| {
            let strings = args[0].strings();
            Ok(columns::bits_array(BooleanBuffer::collect_bool(rows, |row| holds(strings(row)))))
        })
        .costly()
    }

    /// Works on the text of all the first argument's strings at once.
    pub fn of_text(result: DataType, work: impl Fn(&Joined) -> Result<ArrayRef> + Send + Sync + 'static) -> Self {
        Self::new(result, move |args, _| Joined::map(args[0].array.as_binary_view(), &work)).costly()
    }

    /// A piece of each string of the first argument.
    pub fn cut(cut: impl Fn(&[u8]) -> &[u8] + Send + Sync + 'static) -> Self {
        Self::new(DataType::String, move |args, _| {
            Ok(columns::cut_strings(args[0].array.as_binary_view(), |_, text| cut(text)))
        })
        .costly()
    }

    /// A new string for each string of the first argument.
    pub fn rewrite(write: impl Fn(&[u8], &mut Vec<u8>) -> Result<()> + Send + Sync + 'static) -> Self {
        Self::new(DataType::String, move |args, rows| {
            let strings = args[0].strings();
            columns::build_strings(rows, |row, out| write(strings(row), out))
        })
        .costly()
    }

    /// A row at a time, for functions too irregular or too rare to deserve a loop of their own.
    pub fn by_row(result: DataType, f: impl Fn(Vec<Value>) -> Result<Value> + Send + Sync + 'static) -> Self {
        Self::new(result.clone(), move |args, rows| {
            let values = (0..rows).map(|row| f(args.iter().map(|argument| argument.value(row)).collect()));
            Value::to_array(&result, &values.collect::<Result<Vec<_>>>()?)
        })
        .costly()
    }

    pub fn takes(self, types: impl IntoIterator<Item = DataType>) -> Self {
        Self { takes: types.into_iter().collect(), ..self }
    }

    /// The same loop, with results of another type that is held alike.
    pub fn giving(self, result: DataType) -> Self {
        Self { result, ..self }
    }

    /// Casts what the kernel makes to `result`.
    pub fn cast_to(self, result: &DataType, zone: TimeZone) -> Result<Self> {
        let cast = crate::Cast::new(&self.result, result, zone)?;
        Ok(self.then(cast, result.clone()))
    }

    /// Narrows the numbers that the kernel makes to the width of `result`, without reading any meaning into them.
    pub fn held_as(self, result: DataType) -> Self {
        let cast = crate::cast::wrapping(&self.result, &result);
        self.then(cast, result)
    }

    fn then(self, cast: crate::Cast, result: DataType) -> Self {
        let run = self.run;
        let traits = Traits { can_fail: self.traits.can_fail || cast.can_fail(), ..self.traits };
        let run = Box::new(move |args: &[Datum], rows| cast.apply(&Datum::from(run(args, rows)?).without_bits().array));
        Self { result, takes: self.takes, run, traits }
    }

    /// Some input makes it return an error, so it must not see rows that a condition or a NULL rules out.
    pub fn can_fail(mut self) -> Self {
        self.traits.can_fail = true;
        self
    }

    /// Equal arguments may give different results.
    pub fn volatile(mut self) -> Self {
        self.traits.volatile = true;
        self
    }

    /// The result never falls as the first argument rises, so indexes can prune by it.
    pub fn rising(mut self, rising: bool) -> Self {
        self.traits.rising = rising;
        self
    }

    /// Finding a string's repeats costs less than computing it again.
    pub fn costly(mut self) -> Self {
        self.traits.costly = true;
        self
    }

    /// Though it sees NULLs, its result is `LowCardinality` by the same rule as other functions' results.
    pub fn keeps_dictionary(mut self) -> Self {
        self.traits.keeps_dictionary = true;
        self
    }

    /// Reads truth values in either of their forms.
    pub fn takes_bits(mut self) -> Self {
        self.traits.takes_bits = true;
        self
    }
}
