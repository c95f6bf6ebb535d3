//! An accumulator for any function whose state is an ordinary Rust value.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::OffsetBuffer;
use num_traits::AsPrimitive;
use pando_types::{DataType, Result, Value, error, list_array};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Accumulator, Aggregate, Groups, as_same, grown};
use crate::columns::{Number, build_strings};

pub(super) trait Fold: Send + Sync + 'static {
    type State: Clone + Default + Send + Serialize + DeserializeOwned;

    fn update(&self, states: &mut [Self::State], arguments: &[ArrayRef], groups: Groups) -> Result<()>;

    fn merge(&self, into: &mut Self::State, other: Self::State);

    fn result(&self, state: &Self::State) -> Result<Value>;

    /// The results of many states, as a column of this type.
    fn results(&self, states: &[Self::State], ty: &DataType) -> Result<ArrayRef> {
        Value::to_array(ty, &states.iter().map(|state| self.result(state)).collect::<Result<Vec<_>>>()?)
    }

    /// The memory that a state holds outside itself, found in constant time.
    fn heap_bytes(_: &Self::State) -> usize {
        0
    }
}

pub(super) fn folding<F: Fold>(result: DataType, fold: F) -> Aggregate {
    let fold = Arc::new(fold);
    Aggregate::new(result.clone(), DataType::String, move || Folding {
        fold: fold.clone(),
        result: result.clone(),
        states: Vec::new(),
    })
}

struct Folding<F: Fold> {
    fold: Arc<F>,
    result: DataType,
    states: Vec<F::State>,
}

impl<F: Fold> Accumulator for Folding<F> {
    fn update(&mut self, arguments: &[ArrayRef], groups: Groups) -> Result<()> {
        self.fold.update(grown(&mut self.states, groups.count()), arguments, groups)
    }

    fn merge(&mut self, states: &ArrayRef, groups: Groups) -> Result<()> {
        let own = grown(&mut self.states, groups.count());
        for (row, bytes) in states.as_binary_view().bytes_iter().enumerate().filter(|(_, bytes)| !bytes.is_empty()) {
            self.fold.merge(&mut own[groups.group_of(row)], decode(bytes)?);
        }
        Ok(())
    }

    fn absorb(&mut self, other: Box<dyn Accumulator>, groups: Groups) -> Result<()> {
        let own = grown(&mut self.states, groups.count());
        for (row, state) in as_same::<Self>(other)?.states.into_iter().enumerate() {
            self.fold.merge(&mut own[groups.group_of(row)], state);
        }
        Ok(())
    }

    fn states(&mut self, groups: usize) -> Result<ArrayRef> {
        let states = grown(&mut self.states, groups);
        build_strings(groups, |group, out| encode(&states[group], out))
    }

    fn results(&mut self, groups: usize) -> Result<ArrayRef> {
        self.fold.results(grown(&mut self.states, groups), &self.result)
    }

    fn bytes(&self) -> usize {
        size_of_val(self.states.as_slice()) + self.states.iter().map(F::heap_bytes).sum::<usize>()
    }
}

pub(super) fn encode(state: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    postcard::to_extend(state, out).map_err(|cause| error!(LOGICAL_ERROR, "Cannot write a state: {cause}"))
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes)
        .map_err(|cause| error!(INCORRECT_DATA, "This is not the state of that aggregate function: {cause}"))
}

pub(super) fn value_bytes(value: &Value) -> usize {
    let members = value.as_slice().map_or(0, |members| members.iter().map(value_bytes).sum());
    size_of::<Value>() + value.as_bytes().map_or(members, <[u8]>::len)
}

/// A number that is stored as its [`Value`] would be.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value", bound = "T: Number, f64: AsPrimitive<T>, i128: AsPrimitive<T>")]
pub(super) struct AsValue<T: Number>(pub T);

impl<T: Number> From<AsValue<T>> for Value {
    fn from(number: AsValue<T>) -> Self {
        number.0.into()
    }
}

impl<T: Number> From<Value> for AsValue<T>
where
    f64: AsPrimitive<T>,
    i128: AsPrimitive<T>,
{
    fn from(value: Value) -> Self {
        Self(if let Value::Float(number) = value { number.as_() } else { value.as_i128().unwrap_or_default().as_() })
    }
}

/// An array for each group, of the numbers in its pieces.
pub(super) fn number_arrays<'a, T: Number>(
    groups: impl Iterator<Item = impl IntoIterator<Item = &'a Vec<AsValue<T>>>> + Clone,
) -> Result<ArrayRef> {
    let lengths = Vec::from_iter(groups.clone().map(|pieces| pieces.into_iter().map(Vec::len).sum::<usize>()));
    let count: usize = lengths.iter().sum();
    i32::try_from(count).map_err(|_| error!(TOO_LARGE_ARRAY_SIZE, "The groups' arrays have too many members"))?;
    let mut numbers = Vec::with_capacity(count);
    groups.flatten().for_each(|piece| numbers.extend(piece.iter().map(|number| number.0)));
    list_array(OffsetBuffer::from_lengths(lengths), T::array(numbers))
}
