//! A resolved scalar function, and the work that is the same around every kernel.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use arrow::buffer::NullBuffer;
use hashbrown::HashMap;
use pando_types::{DataType, Result, TimeZone, Value, default_array, with_nulls};

use crate::columns::{self, Datum};
use crate::kernel::{Argument, Call, Kernel};
use crate::{Cast, registry};

/// The most rows that are looked at to tell whether a column repeats itself enough to compute only its distinct strings.
const SAMPLE_ROWS: usize = 1024;

pub struct Function {
    name: &'static str,
    result: DataType,
    kernel: Kernel,
    inputs: Vec<Input>,
    passes_nulls_on: bool,
    /// What stands in for each argument's NULLs, where the result is of a type that cannot be NULL.
    stand_ins: Vec<ArrayRef>,
}

enum Input {
    AsGiven,
    Cast(Cast),
    /// Already cast.
    Constant(Datum),
}

impl Function {
    pub fn resolve(name: &str, arguments: &[Argument], zone: TimeZone) -> Result<Self> {
        let entry = registry::find(name)?;
        let mut call = Call { name: &entry.listing.name, arguments: arguments.to_vec(), zone, has_nullable: false };
        let passes_nulls_on = !entry.sees_nulls;
        let mut nullable = false;
        if passes_nulls_on {
            for argument in &mut call.arguments {
                nullable |= argument.ty.is_nullable();
                argument.ty = argument.ty.base().without_low_cardinality();
                argument.constant =
                    argument.constant.take().map(|v| if v.is_null() { argument.ty.default_value() } else { v });
            }
        }
        call.has_nullable = nullable;
        // These would read the four bytes that hold a BFloat16, and not its two.
        if matches!(entry.listing.family, "Hashes" | "Encodings" | "Bits")
            && call.types().any(|ty| ty.holds(&|ty| *ty.base() == DataType::BFloat16))
        {
            return Err(call.illegal());
        }
        let kernel = match passes_nulls_on && call.types().any(|ty| *ty == DataType::Nothing) {
            true => Kernel::constant(DataType::Nothing, 0u8)?,
            false => (entry.resolve)(&call)?,
        };
        let mut result = kernel.result.nullable_if(nullable);
        if passes_nulls_on || kernel.traits.keeps_dictionary {
            result = with_dictionary(result, arguments);
        }
        let input = |(index, argument): (usize, &Argument)| {
            let Some(wanted) = kernel.takes.get(index).filter(|wanted| **wanted != argument.ty) else {
                return Ok(Input::AsGiven);
            };
            let cast = Cast::new(&argument.ty, wanted, zone)?;
            Ok(match &argument.constant {
                Some(value) => Input::Constant(cast.apply_to_datum(&Datum::constant(&argument.ty, value)?)?),
                None => Input::Cast(cast),
            })
        };
        let inputs = call.arguments.iter().enumerate().map(input).collect::<Result<_>>()?;
        let stand_ins = call.types().filter(|_| nullable && !result.is_nullable()).map(|ty| default_array(ty, 1));
        let stand_ins = stand_ins.collect::<Result<_>>()?;
        Ok(Self { name: &entry.listing.name, result, kernel, inputs, passes_nulls_on, stand_ins })
    }

    /// The name that the function has whichever alias called it.
    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn result_type(&self) -> &DataType {
        &self.result
    }

    pub fn can_fail(&self) -> bool {
        self.kernel.traits.can_fail
            || self.inputs.iter().any(|input| matches!(input, Input::Cast(cast) if cast.can_fail()))
    }

    pub fn is_volatile(&self) -> bool {
        self.kernel.traits.volatile
    }

    /// Whether the result never falls as the first argument rises.
    pub fn is_rising(&self) -> bool {
        self.kernel.traits.rising
    }

    pub fn call(&self, arguments: &[Datum], rows: usize) -> Result<Datum> {
        if rows == 0 {
            return Ok(default_array(&self.result, 0)?.into());
        }
        let constant = !self.is_volatile() && arguments.iter().all(|argument| argument.constant);
        let rows = if constant { 1 } else { rows };
        let add =
            |all: Option<NullBuffer>, argument: &Datum| NullBuffer::union(all.as_ref(), argument.nulls(rows).as_ref());
        let array = match arguments.iter().filter(|_| self.passes_nulls_on).fold(None, add) {
            None => self.run(arguments, rows)?,
            Some(nulls) => self.run_around(arguments, &nulls)?,
        };
        Ok(Datum { array, constant })
    }

    pub fn call_on_constants(&self, arguments: &[Argument]) -> Result<Value> {
        let datum =
            |argument: &Argument| Datum::constant(&argument.ty, argument.constant.as_ref().unwrap_or(&Value::Null));
        Ok(self.call(&arguments.iter().map(datum).collect::<Result<Vec<_>>>()?, 1)?.value(0))
    }

    fn run_around(&self, arguments: &[Datum], nulls: &NullBuffer) -> Result<ArrayRef> {
        if !self.result.is_nullable() {
            let filled = |(argument, stand_in): (&Datum, _)| {
                Ok(Datum { array: columns::fill_nulls(&argument.clone().without_bits().array, stand_in)?, ..*argument })
            };
            return self
                .run(&arguments.iter().zip(&self.stand_ins).map(filled).collect::<Result<Vec<_>>>()?, nulls.len());
        }
        let valid = nulls.len() - nulls.null_count();
        if valid == 0 {
            return default_array(&self.result, nulls.len());
        }
        // What a NULL hides must not raise an error, so a function that can fail sees only the other rows.
        let hide = self.can_fail();
        let visible = |argument: &Datum| {
            let array = with_nulls(&argument.array, None);
            let array =
                if hide && !argument.constant { columns::filter(&[array], nulls.inner())?.remove(0) } else { array };
            Ok(Datum { array, constant: argument.constant })
        };
        let result = self
            .run(&arguments.iter().map(visible).collect::<Result<Vec<_>>>()?, if hide { valid } else { nulls.len() })?;
        let result = if hide { columns::spread(&result, nulls.inner())? } else { result };
        Ok(columns::add_nulls(result, Some(nulls)))
    }

    fn run(&self, arguments: &[Datum], rows: usize) -> Result<ArrayRef> {
        let prepare = |(argument, input): (&Datum, &Input)| match input {
            Input::AsGiven if self.kernel.traits.takes_bits => Ok(argument.clone()),
            Input::AsGiven => Ok(argument.clone().without_bits()),
            Input::Cast(cast) => cast.apply_to_datum(argument),
            Input::Constant(constant) => Ok(constant.clone()),
        };
        let mut arguments = arguments.iter().zip(&self.inputs).map(prepare).collect::<Result<Vec<_>>>()?;
        let mut whole_columns = arguments.iter_mut().filter(|argument| !argument.constant);
        if self.kernel.traits.costly
            && let (Some(only), None) = (whole_columns.next(), whole_columns.next())
            && let Some((firsts, codes)) = only.array.as_binary_view_opt().and_then(dictionary_of)
        {
            only.array = columns::take(&only.array, firsts)?;
            let distinct = only.array.len();
            return columns::take(&(self.kernel.run)(&arguments, distinct)?, codes);
        }
        (self.kernel.run)(&arguments, rows)
    }
}

/// A result is `LowCardinality` if an argument is, and no other is a whole column.
pub fn with_dictionary(result: DataType, arguments: &[Argument]) -> DataType {
    let columns: Vec<_> = arguments.iter().filter(|argument| argument.constant.is_none()).collect();
    let is_kept = columns.len() <= 1
        && columns.iter().all(|column| column.ty.is_low_cardinality())
        && arguments.iter().any(|argument| argument.ty.is_low_cardinality());
    let can_have_one = result.is_scalar() && *result.base() != DataType::Nothing && !result.is_decimal();
    match is_kept && can_have_one && !result.is_low_cardinality() {
        true => DataType::LowCardinality(Box::new(result)),
        false => result,
    }
}

/// The first row of each distinct view, and each row's place among those, unless few views repeat.
///
/// A dictionary block decodes to views into one copy of each string, so this finds its dictionary again without
/// reading any string.
fn dictionary_of(strings: &BinaryViewArray) -> Option<(Vec<u32>, Vec<u32>)> {
    if strings.len() < 2 * SAMPLE_ROWS || strings.null_count() > 0 {
        return None;
    }
    let sample = SAMPLE_ROWS.min(strings.len() / 32);
    let (mut known, mut firsts) = (HashMap::with_capacity(sample), Vec::new());
    let mut codes = Vec::with_capacity(strings.len());
    for (row, view) in strings.views().iter().enumerate() {
        if row == sample && firsts.len() > sample * 7 / 8 {
            return None;
        }
        codes.push(*known.entry(*view).or_insert_with(|| {
            firsts.push(row as u32);
            firsts.len() as u32 - 1
        }));
    }
    Some((firsts, codes))
}
