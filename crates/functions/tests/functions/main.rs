//! The registry. What each function gives is tested in SQL, beside ClickHouse, by the scripts under `tests/sql`.

use std::fmt::Write;

use pando_functions::{Aggregate, Argument, Function, is_aggregate, listings};
use pando_types::{DataType, ErrorCode, TimeZone, Value};

const INTRODUCTION: &str = "\
# Functions

These take the arguments and give the types and values that they do in ClickHouse, apart from what
[compatibility.md](compatibility.md) lists. Aliases are in parentheses, and a name may be written in any letter case.

Every aggregate function also works with `OVER`, and takes the combinators `-If`, `-Array`, `-Map`, `-ForEach`,
`-Distinct`, `-OrNull`, `-OrDefault`, `-Resample`, `-State`, `-SimpleState`, `-Merge` and `-MergeState`.

The page is generated from the registry: run the tests of `pando-functions` with `UPDATE_EXPECT=1` to rewrite it.
";

#[test]
fn the_reference_page_is_current() {
    let mut page = INTRODUCTION.to_owned();
    for family in listings().chunk_by(|a, b| a.family == b.family) {
        write!(page, "\n## {}\n", family[0].family).unwrap();
        for (index, function) in family.iter().enumerate() {
            page += if index == 0 { "\n" } else { ",\n" };
            write!(page, "`{}`", function.name).unwrap();
            if !function.aliases.is_empty() {
                write!(page, " (`{}`)", function.aliases.join("`, `")).unwrap();
            }
        }
        page.push('\n');
    }
    expect_test::expect_file![concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/functions.md")].assert_eq(&page);
}

#[test]
fn an_unknown_name_suggests_the_nearest() {
    let error = Function::resolve("toStartOfMoth", &[], TimeZone::UTC).err().unwrap();
    assert_eq!(error.code, ErrorCode::UNKNOWN_FUNCTION);
    assert!(error.message.ends_with("Maybe you meant: toStartOfMonth"), "{error}");
}

/// A value of each kind of type, most of them at an edge.
fn samples() -> Vec<Argument> {
    let samples = [
        ("UInt8", "0"),
        ("Int64", "-9223372036854775808"),
        ("Nullable(UInt64)", "18446744073709551615"),
        ("Float64", "nan"),
        ("Decimal(38, 37)", "9.5"),
        ("String", "'day'"),
        ("FixedString(2)", "''"),
        ("Date", "'2149-06-06'"),
        ("DateTime64(9, 'Asia/Tehran')", "'1900-01-01 00:00:00'"),
        ("IntervalYear", "9223372036854775807"),
        ("Nullable(Nothing)", "NULL"),
        ("Array(Nothing)", "[]"),
        ("Array(Nullable(Int8))", "[1, NULL]"),
        ("Nullable(Tuple(String, Int8))", "('a', 1)"),
        ("Map(String, UInt8)", "{'a': 1}"),
    ];
    let sample = |(ty, text): (&str, &str)| {
        let ty: DataType = ty.parse().unwrap();
        Argument { constant: Some(pando_types::text::parse_quoted(&ty, text.as_bytes(), TimeZone::UTC).unwrap().0), ty }
    };
    samples.map(sample).into()
}

/// The declared type and the column that a call gives, if it takes these arguments.
fn outcome(name: &str, arguments: &[Argument]) -> pando_types::Result<(DataType, arrow::array::ArrayRef)> {
    let column = |one: &Argument| Value::to_array(&one.ty, &vec![one.constant.clone().unwrap(); 2]);
    let columns = arguments.iter().map(column).collect::<Result<Vec<_>, _>>()?;
    if is_aggregate(name) {
        let function = Aggregate::resolve(name, &[], &Vec::from_iter(arguments.iter().map(|one| one.ty.clone())))?;
        let (mut first, mut second) = (function.accumulator(), function.accumulator());
        first.update(&columns, pando_functions::Groups::Each(&[0, 0], 1))?;
        second.merge(&first.states(1)?, pando_functions::Groups::Each(&[1], 2))?;
        return Ok((function.result_type().clone(), second.results(2)?));
    }
    // The first argument is a column, and the others are constants.
    let (mut known, mut given) = (arguments.to_vec(), Vec::new());
    for (index, (argument, column)) in known.iter_mut().zip(columns).enumerate() {
        argument.constant.take_if(|_| index == 0);
        given.push(pando_functions::Datum {
            array: column.slice(0, if index == 0 { 2 } else { 1 }),
            constant: index > 0,
        });
    }
    let function = Function::resolve(name, &known, TimeZone::UTC)?;
    Ok((function.result_type().clone(), function.call(&given, 2)?.into_array(2)?))
}

#[test]
fn any_arguments_give_a_clear_error_or_a_column_of_the_declared_type() {
    let samples = samples();
    let mut calls = vec![Vec::new()];
    for (index, first) in samples.iter().enumerate() {
        calls.push(vec![first.clone()]);
        for (other, second) in samples.iter().enumerate() {
            let third = samples[(index + 2 * other) % samples.len()].clone();
            calls.extend([vec![first.clone(), second.clone()], vec![first.clone(), second.clone(), third]]);
        }
    }
    let mut faults = Vec::new();
    for function in listings() {
        let is_faulty =
            |arguments: &&Vec<Argument>| match std::panic::catch_unwind(|| outcome(&function.name, arguments)) {
                Ok(Ok((ty, column))) => {
                    column.len() != 2
                        || *column.data_type() != ty.to_arrow()
                        || column.null_count() > 0 && !ty.is_nullable()
                }
                Ok(Err(error)) => error.code == ErrorCode::LOGICAL_ERROR,
                Err(_) => true,
            };
        let types =
            |arguments: &Vec<Argument>| Vec::from_iter(arguments.iter().map(|one| one.ty.to_string())).join(", ");
        faults.extend(calls.iter().find(is_faulty).map(|arguments| format!("{}({})", function.name, types(arguments))));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn a_stored_state_is_a_version_and_its_value() {
    use arrow::array::AsArray;
    use pando_functions::{Aggregate, Groups};
    use pando_types::{DataType, Value};
    let cases = [
        ("avg", "Int64", Value::Int(i64::MIN)),
        ("avg", "Nullable(Float64)", Value::Float(-0.5)),
        ("max", "Int16", Value::Int(-300)),
        ("min", "UInt64", Value::UInt(u64::MAX)),
        ("any", "String", Value::Bytes(vec![200; 300])),
        ("sum", "Decimal(38, 2)", Value::Int128(-1 << 100)),
        ("quantileExact", "Float32", Value::Float(1.5)),
    ];
    for (name, ty, value) in cases {
        let types: [DataType; 1] = [ty.parse().unwrap()];
        // The second group has no rows.
        let fed = |function: &Aggregate, column, groups: &[u32]| {
            let mut accumulator = function.accumulator();
            accumulator.update(&[column], Groups::Each(groups, 2)).map(|()| accumulator)
        };
        let [plain, storing] =
            ["", "State"].map(|end| Aggregate::resolve(&format!("{name}{end}"), &[], &types).unwrap());
        let column = Value::to_array(&types[0], &[value]).unwrap();
        let states = Value::all_of(&fed(&plain, column.clone(), &[0]).unwrap().states(2).unwrap());
        let stored = fed(&storing, column, &[0]).unwrap().results(2).unwrap();
        let merging = Aggregate::of_state_type(storing.result_type()).unwrap();
        for (bytes, state) in stored.as_binary_view().bytes_iter().zip(&states) {
            let mut expected = Vec::new();
            postcard::to_extend(&(1u8, state), &mut expected).unwrap();
            assert_eq!(bytes, expected, "{name} of {ty}");
            let cut = Value::to_array(&DataType::String, &[Value::Bytes(bytes[..bytes.len() - 1].to_vec())]).unwrap();
            assert!(fed(&merging, cut, &[0]).is_err(), "{name} of {ty}");
        }
        assert_eq!(
            Value::all_of(&fed(&merging, stored, &[0, 1]).unwrap().states(2).unwrap()),
            states,
            "{name} of {ty}"
        );
    }
}

#[test]
fn a_decimal_that_rounds_out_of_range_is_an_error() {
    let rounded = |name: &str, digits: i64| {
        let argument = Argument { ty: "Decimal(18, 2)".parse().unwrap(), constant: Some(digits.into()) };
        outcome(name, &[argument]).map(|(_, column)| Value::from_array(&column, 0)).map_err(|error| error.code)
    };
    assert_eq!(rounded("ceil", i64::MAX), Err(ErrorCode::DECIMAL_OVERFLOW));
    assert_eq!(rounded("floor", i64::MIN), Err(ErrorCode::DECIMAL_OVERFLOW));
    assert_eq!(rounded("floor", i64::MAX), Ok((i64::MAX - 7).into()));
}
