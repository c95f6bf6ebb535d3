//! Reading from JSON text. What is missing, malformed or of another type gives the result type's default.

mod document;
mod path;

use arrow::array::ArrayRef;
use document::{Json, Kind};
use pando_types::{DataType, Result, TimeZone, Value, text};

use crate::cast::{collect, parse_time};
use crate::columns::{Datum, Number, build_strings};
use crate::kernel::{Call, Kernel, MANY, any};
use crate::registry::Registry;

pub(super) fn register(all: &mut Registry) {
    use DataType::{Bool, Float64, Int64, String, UInt8, UInt64};
    all.add("isValidJSON", |call| call.count(1..=1).and_then(|_| is_present(call)));
    all.add("JSONHas", is_present);
    all.add("JSONLength", |call| values(call, 0, UInt64, |json| Some((json.members().count() as u64).into())));
    all.add("JSONExtract", |call| typed(call, 1, type_argument(call)?));
    all.add("JSONExtractString", |call| typed(call, 0, String));
    all.add("JSONExtractInt", |call| typed(call, 0, Int64));
    all.add("JSONExtractUInt", |call| typed(call, 0, UInt64));
    all.add("JSONExtractFloat", |call| typed(call, 0, Float64));
    all.add("JSONExtractBool", |call| {
        values(call, 0, UInt8, |json| convert(json, &Bool, TimeZone::UTC).filter(|_| !json.text().contains(&b'.')))
    });
    all.add("JSONExtractRaw", |call| strings(call, 0, |json, out| json.write(out)));
    all.add("JSONExtractArrayRaw", |call| {
        let members = |json: Json| Value::Array(json.members().map(|(_, member)| raw(member)).collect());
        values(call, 0, DataType::array(String), move |json| (json.kind() == Kind::Array).then(|| members(json)))
    });
    all.add("JSONExtractKeys", |call| {
        values(call, 0, DataType::array(String), |json| {
            json.members().map(|(key, _)| key_of(key)).collect::<Option<_>>().map(Value::Array)
        })
    });
    all.add("JSONExtractKeysAndValues", |call| {
        let (ty, zone) = (type_argument(call)?, call.zone);
        values(call, 1, DataType::array(DataType::tuple([String, ty.clone()])), move |json| {
            let pair = |(key, member)| Some(Value::Tuple(vec![key_of(key)?, convert(member, &ty, zone)?]));
            Some(Value::Array(json.members().filter_map(pair).collect()))
        })
    });
    all.add("JSON_VALUE", |call| {
        by_path(call, |found, out| match found.iter().find(|json| !matches!(json.kind(), Kind::Array | Kind::Object)) {
            Some(json) if let Some(text) = json.string() => out.extend_from_slice(&text),
            Some(json) => json.write(out),
            None => {}
        })
    });
    all.add("JSON_QUERY", |call| {
        by_path(call, |found, out| {
            for (index, json) in found.iter().enumerate() {
                out.extend(if index == 0 { &b"["[..] } else { b", " });
                json.write(out);
            }
            out.extend(found.first().map(|_| b']'));
        })
    });
    all.add("toJSONString", |call| {
        call.expect(&[any])?;
        let (ty, zone) = (call.ty(0).clone(), call.zone);
        let style = text::Style::Json(text::JsonStyle { escape_slashes: true, ..Default::default() });
        Ok(Kernel::new(String, move |args, rows| {
            let values = args[0].clone().into_array(rows)?;
            let print = style.printer(&ty, &values, zone, b"null");
            build_strings(rows, |row, out| {
                print(row, out);
                Ok(())
            })
        }))
    });
}

fn type_argument(call: &Call) -> Result<DataType> {
    call.text(call.count(2..=MANY)? - 1)?.parse()
}

fn raw(json: Json) -> Value {
    let mut text = Vec::new();
    json.write(&mut text);
    Value::Bytes(text)
}

fn key_of(key: Option<Json>) -> Option<Value> {
    Some(Value::Bytes(key?.string()?.into_owned()))
}

/// What the keys and places that follow the first argument lead to in each row.
type Found<'a> = &'a mut dyn Iterator<Item = Option<Json<'a>>>;

/// The last `trailing` arguments are not part of the way.
fn locating(
    call: &Call,
    trailing: usize,
    result: DataType,
    finish: impl Fn(Found, usize) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Result<Kernel> {
    let count = call.count(1 + trailing..=MANY)? - trailing;
    if !call.ty(0).is_string() || !call.types().all(|ty| ty.is_string() || ty.is_integer()) {
        return Err(call.illegal());
    }
    let takes: Vec<_> =
        call.types().map(|ty| if ty.is_string() { DataType::String } else { DataType::Int64 }).collect();
    let is_key: Vec<_> = call.types().map(DataType::is_string).collect();
    let run = move |args: &[Datum], rows| {
        let texts = args[0].strings();
        let leading = (1..count).take_while(|&index| is_key[index] && args[index].constant);
        let keys = Vec::from_iter(leading.map(|index| args[index].strings()(0)));
        let locate = |row| {
            (1 + keys.len()..count).try_fold(Json::parse_and_get(texts(row), &keys)?, |json, index| {
                match is_key[index] {
                    true => json.get(args[index].strings()(row)),
                    false => json.at(args[index].numbers::<i64>()(row)),
                }
            })
        };
        finish(&mut (0..rows).map(locate), rows)
    };
    Ok(Kernel::new(result, run).takes(takes).costly())
}

fn values(
    call: &Call,
    trailing: usize,
    ty: DataType,
    read: impl Fn(Json) -> Option<Value> + Send + Sync + 'static,
) -> Result<Kernel> {
    locating(call, trailing, ty.clone(), move |found, _| {
        collect(&ty, &mut found.map(|json| Ok(json.and_then(&read).unwrap_or_else(|| ty.default_value()))))
    })
}

fn is_present(call: &Call) -> Result<Kernel> {
    locating(call, 0, DataType::UInt8, |found, _| Ok(u8::array(found.map(|json| json.is_some().into()).collect())))
}

fn strings(call: &Call, trailing: usize, write: fn(Json, &mut Vec<u8>)) -> Result<Kernel> {
    locating(call, trailing, DataType::String, move |found, rows| {
        build_strings(rows, |_, out| {
            found.next().flatten().into_iter().for_each(|json| write(json, out));
            Ok(())
        })
    })
}

fn typed(call: &Call, trailing: usize, ty: DataType) -> Result<Kernel> {
    let zone = call.zone;
    // `JSONExtractInt` is common enough to skip making a `Value` of each row.
    if ty == DataType::Int64 {
        let read = move |json: Json| {
            text::read_integer(json.text()).or_else(|| convert(json, &DataType::Int64, zone)?.as_i64())
        };
        return locating(call, trailing, ty, move |found, _| {
            Ok(i64::array(found.map(|json| json.and_then(read).unwrap_or(0)).collect()))
        });
    } else if ty != DataType::String {
        return values(call, trailing, ty.clone(), move |json| convert(json, &ty, zone));
    }
    strings(call, trailing, |json, out| match json.string() {
        Some(text) => out.extend_from_slice(&text),
        None if json.kind() == Kind::Null => {}
        None => json.write(out),
    })
}

fn by_path(call: &Call, write: fn(&[Json], &mut Vec<u8>)) -> Result<Kernel> {
    call.expect(&super::search::TWO_STRINGS)?;
    let steps = path::parse(call.text(1)?)?;
    let run = move |args: &[Datum], rows| {
        let (texts, mut found) = (args[0].strings(), Vec::new());
        build_strings(rows, |row, out| {
            found.clear();
            found.extend(Json::parse(texts(row)));
            path::follow(&steps, &mut found);
            write(&found, out);
            Ok(())
        })
    };
    Ok(Kernel::new(DataType::String, run).costly())
}

/// `json` as a `ty`, if it can be one. Members that cannot become defaults, unless none of them can.
fn convert(json: Json, ty: &DataType, zone: TimeZone) -> Option<Value> {
    use DataType as T;
    let filled = |members: Vec<(Option<Value>, &DataType)>| {
        let any = members.iter().any(|(member, _)| member.is_some());
        any.then(|| members.into_iter().map(|(member, ty)| member.unwrap_or_else(|| ty.default_value())).collect())
    };
    let (ty, text) = (ty.base(), json.string().unwrap_or(json.text().into()));
    match (ty, json.kind()) {
        (_, Kind::Null) => None,
        (T::Array(element), Kind::Array) => {
            filled(json.members().map(|(_, member)| (convert(member, element, zone), &**element)).collect())
                .map(Value::Array)
        }
        (T::Tuple(elements), Kind::Array | Kind::Object) => {
            let element = |(place, element): (i64, &'_ pando_types::Field)| {
                let by_name = json.kind() == Kind::Object && !element.name.is_empty();
                if by_name { json.get(element.name.as_bytes()) } else { json.at(place) }
                    .and_then(|one| convert(one, &element.ty, zone))
            };
            filled((1..).zip(elements).map(element).zip(elements.iter().map(|element| &element.ty)).collect())
                .map(Value::Tuple)
        }
        (T::Map(key_type, mapped), Kind::Object) => {
            let pair = |(key, member): (Option<Json>, _)| {
                let value = convert(member, mapped, zone).unwrap_or_else(|| mapped.default_value());
                Some(Value::Tuple(vec![convert(key?, key_type, zone)?, value]))
            };
            Some(Value::Array(json.members().filter_map(pair).collect()))
        }
        (T::Array(_) | T::Tuple(_) | T::Map(..), _) | (T::Bool, Kind::String) => None,
        (T::String | T::FixedString(_), kind) if kind != Kind::String => {
            text::parse_value(ty, raw(json).as_bytes()?, zone).ok()
        }
        (T::Bool, Kind::Bool(truth)) => Some(truth.into()),
        (T::Bool, _) => Some((text::parse_float::<f64>(&text).ok()? != 0.0).into()),
        (_, Kind::Bool(_)) => None,
        (_, Kind::String) if ty.is_time() => parse_time(ty, &text, zone).ok(),
        (_, Kind::Number) if ty.is_time() => {
            let ticks = text::parse_decimal(&text, 18, ty.scale()).ok()?;
            Some(ticks)
                .filter(|&ticks| matches!(ty, T::DateTime64 { .. }) || u32::try_from(ticks).is_ok())
                .map(Value::from)
        }
        _ => text::parse_value(ty, &text, zone).ok().or_else(|| {
            let whole =
                text::parse_float::<f64>(&text).ok().filter(|number| ty.is_integer() && number.is_finite())? as i128;
            text::parse_value(ty, whole.to_string().as_bytes(), zone).ok()
        }),
    }
}
