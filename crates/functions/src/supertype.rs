//! The type that holds the values of several others.

use pando_types::{DataType, Field, MAX_DECIMAL_PRECISION, Result, Value, error};

use crate::Argument;

/// The least type that holds every value of each of `types`, as in the branches of `if` or a `UNION`.
pub fn supertype<'a>(types: impl IntoIterator<Item = &'a DataType>) -> Result<DataType> {
    let types: Vec<_> = types.into_iter().collect();
    common(&types).ok_or_else(|| {
        let names: Vec<_> = types.iter().map(|ty| ty.to_string()).collect();
        error!(NO_COMMON_TYPE, "There is no supertype for types {}", names.join(", "))
    })
}

/// [`supertype`], where a `UInt64` constant that is small enough may meet signed numbers, as in `[10000000000, -1]`.
pub(crate) fn supertype_of<'a>(arguments: impl IntoIterator<Item = &'a Argument, IntoIter: Clone>) -> Result<DataType> {
    fn signed(ty: &DataType, value: Option<&Value>) -> DataType {
        match (ty, value) {
            (DataType::UInt64, Some(value)) if value.as_i64().is_some_and(|n| n > u32::MAX.into()) => DataType::Int64,
            _ => ty.clone(),
        }
    }
    let arguments = arguments.into_iter();
    supertype(arguments.clone().map(|argument| &argument.ty)).or_else(|error| {
        let types: Vec<_> = arguments.map(|argument| signed(&argument.ty, argument.constant.as_ref())).collect();
        supertype(&types).map_err(|_| error)
    })
}

/// The type in which two columns are compared or joined. Unlike a supertype, there is one for any two numbers.
pub fn comparison_type(a: &DataType, b: &DataType) -> Result<DataType> {
    let numeric = |ty: &DataType| ty.width().is_some();
    let base = match (a.base(), b.base()) {
        (DataType::Tuple(a), DataType::Tuple(b)) if a.len() == b.len() => {
            DataType::tuple(a.iter().zip(b).map(|(a, b)| comparison_type(&a.ty, &b.ty)).collect::<Result<Vec<_>>>()?)
        }
        (DataType::Array(a), DataType::Array(b)) => DataType::array(comparison_type(a, b)?),
        (a, b) if a.is_decimal() && b.is_integer() || a.is_integer() && b.is_decimal() => {
            DataType::Decimal { precision: MAX_DECIMAL_PRECISION, scale: a.scale().max(b.scale()) }
        }
        (a, b) => match supertype([a, b]) {
            Ok(common) => common,
            Err(_) if a.is_number() && b.is_number() && (a.is_float() || b.is_float()) => DataType::Float64,
            Err(_) if numeric(a) && b.is_number() || a.is_number() && numeric(b) => {
                DataType::Decimal { precision: MAX_DECIMAL_PRECISION, scale: a.scale().max(b.scale()) }
            }
            Err(error) => return Err(error),
        },
    };
    Ok(base.nullable_if(a.is_nullable() || b.is_nullable()))
}

fn common(types: &[&DataType]) -> Option<DataType> {
    use DataType as T;
    let Some(&first) = types.first() else { return Some(T::Nothing) };
    if types.iter().all(|&ty| ty == first) {
        return Some(first.clone());
    }
    if types.iter().any(|&ty| ty != ty.base() || *ty == T::Nothing) {
        let bases: Vec<_> = types.iter().map(|ty| ty.base()).filter(|&ty| *ty != T::Nothing).collect();
        let (base, nullable) = (common(&bases)?, types.iter().any(|ty| ty.is_nullable()));
        let ty = (!nullable || base.can_be_nullable()).then(|| base.nullable_if(nullable))?;
        return Some(if types.iter().all(|ty| ty.is_low_cardinality()) { T::LowCardinality(Box::new(ty)) } else { ty });
    }
    let all = |test: fn(&DataType) -> bool| types.iter().all(|ty| test(ty));
    let inner = |pick: &dyn Fn(&DataType) -> Option<&DataType>| {
        common(&types.iter().map(|ty| pick(ty)).collect::<Option<Vec<_>>>()?)
    };
    match first {
        T::Array(_) => inner(&|ty| if let T::Array(element) = ty { Some(element) } else { None }).map(T::array),
        T::Map(..) => Some(T::Map(
            Box::new(inner(&|ty| if let T::Map(key, _) = ty { Some(key) } else { None })?),
            Box::new(inner(&|ty| if let T::Map(_, value) = ty { Some(value) } else { None })?),
        )),
        T::Tuple(elements) => {
            let named_alike =
                |ty: &&T| matches!(ty, T::Tuple(other) if other.iter().zip(elements).all(|(a, b)| a.name == b.name));
            let keep_names = types.iter().all(named_alike);
            let element = |(index, Field { name, .. }): (usize, &Field)| {
                let ty = inner(&|ty| match ty {
                    T::Tuple(other) if other.len() == elements.len() => Some(&other[index].ty),
                    _ => None,
                })?;
                Some(Field::new(if keep_names { name.as_str() } else { "" }, ty))
            };
            elements.iter().enumerate().map(element).collect::<Option<_>>().map(T::Tuple)
        }
        _ if all(|ty| ty.is_string() || ty.enum_values().is_some()) && !all(|ty| ty.enum_values().is_some()) => {
            Some(T::String)
        }
        _ if all(|ty| matches!(ty, T::Bool | T::UInt8)) => Some(first.clone()),
        _ if all(T::is_date) => Some(T::Date32),
        _ if all(T::is_date_or_time) => {
            // The zone is that of the first among the most precise times.
            let finest = types.iter().rev().filter(|ty| matches!(ty, T::DateTime64 { .. })).max_by_key(|ty| ty.scale());
            let wanted = match finest {
                None if types.contains(&&T::Date32) => return Some(T::DateTime64 { scale: 0, zone: None }),
                None => types.iter().find(|ty| ty.is_time()),
                finest => finest,
            };
            wanted.copied().cloned()
        }
        _ if all(|ty| matches!(ty, T::IPv4 | T::IPv6)) => Some(T::IPv6),
        _ if all(T::is_number) && types.iter().any(|ty| ty.is_decimal()) => common_decimal(types),
        _ if all(T::is_number) => common_number(types),
        _ => None,
    }
}

fn common_decimal(types: &[&DataType]) -> Option<DataType> {
    let scale = types.iter().map(|ty| ty.scale()).max()?;
    let digits = |ty: &&DataType| match ty {
        DataType::Decimal { precision, .. } => Some(*precision),
        DataType::Int64 => Some(19 + scale),
        DataType::UInt64 => Some(20 + scale),
        DataType::Int32 | DataType::UInt32 => Some(10 + scale),
        _ => ty.is_integer().then_some(scale),
    };
    let needed = types.iter().map(digits).collect::<Option<Vec<_>>>()?.into_iter().max()?;
    Some(DataType::Decimal {
        precision: [9, 18, MAX_DECIMAL_PRECISION].into_iter().find(|&size| size >= needed)?,
        scale,
    })
}

fn common_number(types: &[&DataType]) -> Option<DataType> {
    let widest =
        |test: fn(&DataType) -> bool| types.iter().filter(|ty| test(ty)).filter_map(|ty| ty.width()).max().unwrap_or(0);
    let (signed, unsigned, float) =
        (widest(DataType::is_signed), widest(DataType::is_unsigned), widest(DataType::is_float));
    let integer = if signed > 0 && unsigned >= signed { 2 * unsigned } else { signed.max(unsigned) };
    match (float, integer) {
        (0, ..=8) => Some(DataType::integer(signed > 0, integer)),
        (4, ..=2) => Some(DataType::Float32),
        (1.., _) if signed.max(unsigned) <= 4 => Some(DataType::Float64),
        _ => None,
    }
}
