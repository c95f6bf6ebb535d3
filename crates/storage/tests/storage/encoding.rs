//! Blocks give back what went in, whatever the values' shape and whichever rows are asked for.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array, UInt32Array, UInt64Array};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::{DataType as Arrow, Float64Type};
use pando_storage::encoding::{Block, BlockEncoder, Compression, Malformed, Selection};
use pando_types::{DataType, Error, Value};
use rand::prelude::*;

const TYPES: [&str; 22] = [
    "UInt8",
    "Int8",
    "UInt16",
    "Int16",
    "UInt32",
    "Int32",
    "UInt64",
    "Int64",
    "Float32",
    "Float64",
    "Decimal(38, 2)",
    "String",
    "String",
    "UUID",
    "Nullable(IPv6)",
    "Nullable(String)",
    "Nullable(Int32)",
    "Nullable(Float64)",
    "Array(String)",
    "Array(Array(Nullable(UInt16)))",
    "Map(String, Int64)",
    "Tuple(String, Float32, Array(UInt8))",
];

/// Numbers in one of the shapes that the encodings are for.
fn numbers(random: &mut StdRng) -> impl FnMut() -> u64 + use<> {
    let (mut random, mut current) = (StdRng::from_rng(random), random.random::<u64>());
    let (shape, mask) = (random.random_range(0..7), u64::MAX >> random.random_range(0..64));
    let palette: Vec<u64> = (0..random.random_range(1..200)).map(|_| random.random()).collect();
    move || {
        current = match shape {
            0 => current,
            1 => random.random::<u64>() & mask,
            2 => (random.random::<u64>() & mask).wrapping_sub(mask / 2),
            3 => current.wrapping_add(random.random::<u64>() & mask & 0xff),
            4 if random.random_ratio(1, 30) => random.random(),
            4 => current,
            5 if random.random_ratio(1, 8) => random.random(),
            5 => palette[0],
            _ => *palette.choose(&mut random).unwrap(),
        };
        current
    }
}

fn value(ty: &DataType, number: u64, style: u64) -> Value {
    let mixed = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    match (ty.base(), ty.to_arrow()) {
        _ if ty.is_nullable() && mixed.is_multiple_of(5) => Value::Null,
        (DataType::Tuple(elements), _) => {
            Value::Tuple(elements.iter().map(|element| value(&element.ty, number, style)).collect())
        }
        _ if let Some(element) = ty.element() => {
            Value::Array((0..mixed % 4).map(|at| value(&element, number ^ at, style)).collect())
        }
        (DataType::Uuid | DataType::IPv6, _) => {
            (u128::from(mixed * (style % 2)) << 96 | 0xffff << 64 | u128::from(number)).to_be_bytes()[..].into()
        }
        (_, Arrow::BinaryView) => match style % 4 {
            0 => format!("https://site{}.example.com/{mixed}", number % 97).into(),
            1 => number.to_le_bytes()[..mixed as usize % 9].into(),
            2 => format!("{number} of the same long sentence, again and again; ").repeat(mixed as usize % 4).into(),
            _ => "\0".repeat(mixed as usize % 15).into(),
        },
        (_, Arrow::Float32 | Arrow::Float64) if style.is_multiple_of(3) || mixed.is_multiple_of(50) => {
            f64::from_bits(number).into()
        }
        (_, Arrow::Float32 | Arrow::Float64) => (f64::from(number as i16) / 100.0).into(),
        (_, Arrow::Decimal128(..)) => (i128::from(number as i64) << (style % 2 * 50)).into(),
        (_, arrow) => match 64 - 8 * arrow.primitive_width().unwrap() {
            spare if arrow.is_signed_integer() => ((number as i64) << spare >> spare).into(),
            spare => (number << spare >> spare).into(),
        },
    }
}

fn parsed(bytes: Vec<u8>, array: &dyn Array) -> Block {
    Block::parse(Buffer::from_vec(bytes), array.data_type(), array.len()).unwrap()
}

fn encoded(array: &dyn Array) -> Vec<u8> {
    BlockEncoder::new(Compression::Automatic).encode(array).unwrap()
}

fn filtered(array: &dyn Array, mask: &BooleanBuffer) -> ArrayRef {
    arrow::compute::filter(array, &BooleanArray::new(mask.clone(), None)).unwrap()
}

#[test]
fn any_rows_of_any_block_read_back_and_filter_as_they_were() {
    for seed in 0..600 {
        let mut random = StdRng::seed_from_u64(seed);
        let ty: DataType = TYPES[seed as usize % TYPES.len()].parse().unwrap();
        let rows = *[1, 17, 130, 1024, 2500, 9000].choose(&mut random).unwrap();
        let (mut next, style) = (numbers(&mut random), random.random());
        let values: Vec<_> = (0..rows + 3).map(|_| value(&ty, next(), style)).collect();
        let array = Value::to_array(&ty, &values).unwrap().slice(3, rows);
        let compression =
            [Compression::None, Compression::Lz4, Compression::Zstd(1)].get(random.random_range(0..9)).copied();
        let block = parsed(BlockEncoder::new(compression.unwrap_or_default()).encode(&array).unwrap(), &array);
        assert_eq!(&block.read(&Selection::all(0..rows)).unwrap(), &array, "seed {seed}");

        for share in [0.0, 0.01, 0.4, 0.97, 1.0] {
            let start = random.random_range(0..rows);
            let range = start..random.random_range(start..=rows);
            let mask: BooleanBuffer = range.clone().map(|_| random.random_bool(share)).collect();
            let (selection, within) = (Selection::new(range.clone(), Some(&mask)), array.slice(start, range.len()));
            let read = block.read(&selection).unwrap();
            read.to_data().validate_full().unwrap();
            assert_eq!(&read, &filtered(&within, &mask), "seed {seed}");

            let pivot = Value::from_array(&array, start);
            let passes = |values: &ArrayRef| {
                Ok::<BooleanBuffer, Error>(Value::all_of(values).iter().map(|value| *value >= pivot).collect())
            };
            assert_eq!(block.test(&selection, &passes).unwrap(), &passes(&within).unwrap() & &mask, "seed {seed}");
        }
        let kept: BooleanBuffer = (0..rows).map(|row| row == 0 || random.random_bool(0.8)).collect();
        if let Some(bytes) = block.keep(&kept).unwrap() {
            let expected = filtered(&array, &kept);
            assert_eq!(
                &parsed(bytes, &expected).read(&Selection::all(0..expected.len())).unwrap(),
                &expected,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn lengths_and_substrings_are_found_without_reading_the_strings() {
    let mut searches = 0;
    for seed in 0..60 {
        let mut random = StdRng::seed_from_u64(seed);
        let (rows, mut next) = (*[130, 9000].choose(&mut random).unwrap(), numbers(&mut random));
        let mut values: Vec<_> = (0..rows).map(|_| value(&DataType::String, next(), seed % 3)).collect();
        // Sorted strings share prefixes, which a needle can lie within or straddle.
        values[..rows * (seed as usize % 2)].sort();
        let array = Value::to_array(&DataType::String, &values).unwrap();
        let (block, mask) = (parsed(encoded(&array), &array), (0..rows).map(|_| random.random_bool(0.7)).collect());
        let (selection, selected) = (Selection::new(0..rows, Some(&mask)), filtered(&array, &mask));
        let strings = || selected.as_binary_view().bytes_iter();

        let (lengths, codes) = block.lengths(&selection).unwrap();
        let lengths = codes.map_or(lengths.clone(), |codes| codes.iter().map(|&code| lengths[code as usize]).collect());
        assert_eq!(lengths, selected.as_binary_view().lengths().collect::<Vec<_>>(), "seed {seed}");

        // Cut from the text of all, so that some needles run from one string into the next.
        let text = strings().collect::<Vec<_>>().concat();
        for needle in text.chunks_exact(random.random_range(2..9)).sample(&mut random, 12) {
            let expected =
                strings().map(|string| string.windows(needle.len()).any(|window| window == needle)).collect();
            if let Some(found) = block.containing(&selection, needle).unwrap() {
                assert_eq!(found, expected, "seed {seed}");
                searches += 1;
            }
        }
    }
    assert!(searches > 200);
}

#[test]
fn floats_keep_their_bits() {
    let special = [-0.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::MIN_POSITIVE / 2.0, f64::MAX, 1e19];
    let array = Float64Array::from_iter_values(
        (0..5000).map(|row| special.get(row % 100).copied().unwrap_or(row as f64 / 10.0)),
    );
    let read = parsed(encoded(&array), &array).read(&Selection::all(0..5000)).unwrap();
    assert_eq!(read.as_primitive::<Float64Type>().values().inner(), array.values().inner());
}

#[test]
fn regular_values_take_few_bits() {
    let mut random = StdRng::seed_from_u64(1);
    let bits = |array: &dyn Array| 8.0 * encoded(array).len() as f64 / array.len() as f64;
    let mut integers = |value: fn(u64, u64) -> u64| {
        bits(&UInt64Array::from_iter_values((0..65_536).map(|row| value(row, random.random()))))
    };
    assert!(integers(|_, _| 1 << 40) < 0.01, "constant");
    assert!(integers(|row, _| 1_700_000_000 + row * 1000) < 0.2, "even steps");
    assert!(integers(|row, _| (row / 500).wrapping_mul(0x9e37_79b9_7f4a_7c15)) < 0.3, "runs");
    assert!(integers(|_, noise| (1 << 50) + noise % 1000) < 10.2, "a narrow range");
    assert!(integers(|_, noise| (noise % 8).wrapping_mul(0x9e37_79b9_7f4a_7c15)) < 3.2, "few values");
    assert!(integers(|_, noise| if noise % 50 == 0 { noise } else { 0 }) < 2.6, "mostly zero");
    let cents = UInt32Array::from_iter_values((0..65_536).map(|_| random.random_range(0..100_000)));
    assert!(bits(&cents.unary::<_, Float64Type>(|cents| f64::from(cents) / 100.0)) < 18.0, "prices");
    assert!(bits(&cents.unary::<_, Float64Type>(|cents| (f64::from(cents) - 5e4) / 100.0)) < 18.0, "gains and losses");
    let urls: Vec<_> = (0..20_000).map(|_| value(&DataType::String, random.random(), 0)).collect();
    assert!(bits(&Value::to_array(&DataType::String, &urls).unwrap()) < 8.0 * 13.0, "addresses of 37 bytes");
    let mapped: Vec<_> = cents.values().iter().map(|&low| value(&DataType::IPv6, low.into(), 0)).collect();
    assert!(bits(&Value::to_array(&DataType::IPv6, &mapped).unwrap()) < 28.0, "IPv6 addresses in one network");
}

#[test]
fn a_block_that_is_cut_short_is_refused() {
    for ty in TYPES {
        let (ty, mut next) = (ty.parse::<DataType>().unwrap(), numbers(&mut StdRng::seed_from_u64(3)));
        let array = Value::to_array(&ty, &(0..300).map(|_| value(&ty, next(), 1)).collect::<Vec<_>>()).unwrap();
        let bytes = encoded(&array);
        for length in 0..bytes.len() {
            assert!(Block::parse(Buffer::from(&bytes[..length]), array.data_type(), 300).is_err(), "{ty} at {length}");
        }
    }
}

#[test]
fn a_layout_that_no_writer_makes_is_refused() {
    let refusal = |bytes: &[u8], ty| Block::parse(Buffer::from(bytes), &ty, 1).err().map(|Malformed(problem)| problem);
    let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let (constant, delta, dictionary) = (1, 3, 6);

    let deltas_of_deltas = [words(&[delta << 16]), words(&[0, delta]).repeat(100_000)].concat();
    assert_eq!(refusal(&deltas_of_deltas, Arrow::UInt64), Some("encodings are nested too deeply"));

    // The NULLs are the sixth entry of a dictionary that has one.
    let stray_code = words(&[1 << 8 | dictionary << 16 | 1 << 24, 0, 0, constant, 5]);
    assert_eq!(refusal(&stray_code, Arrow::UInt64), Some("a code lies beyond its dictionary"));

    let billions_of_entries = words(&[1 << 16 | 0xffff_ffff << 24, 0]);
    assert_eq!(
        refusal(&billions_of_entries, Arrow::BinaryView),
        Some("a dictionary has more entries than there are rows")
    );
}

#[test]
#[should_panic(expected = "a code lies within its dictionary")]
fn a_stray_code_among_many_is_not_read_as_a_value() {
    let (constant, dictionary, rows) = (1u64, 6, 4096);
    let words = [dictionary << 16 | 1 << 24, 0, 0, constant, 5];
    let bytes = Buffer::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    _ = Block::parse(bytes, &Arrow::UInt64, rows).unwrap().read(&Selection::all(0..rows));
}

#[test]
fn parsing_a_changed_block_never_panics() {
    let (mut random, mut refused) = (StdRng::seed_from_u64(5), 0);
    // A changed length can rightly give an array billions of members.
    for ty in TYPES.into_iter().filter(|ty| !ty.contains("Array") && !ty.contains("Map")).cycle().take(200) {
        let (ty, mut next) = (ty.parse::<DataType>().unwrap(), numbers(&mut random));
        let array = Value::to_array(&ty, &(0..300).map(|_| value(&ty, next(), 2)).collect::<Vec<_>>()).unwrap();
        let clean = encoded(&array);
        for _ in 0..50 {
            let (mut bytes, at) = (clean.clone(), random.random_range(0..clean.len().min(64)));
            bytes[at] = random.random_range(0..8);
            refused += usize::from(Block::parse(Buffer::from_vec(bytes), array.data_type(), 300).is_err());
        }
    }
    assert!(refused > 500, "only {refused} were refused");
}

#[test]
fn repeats_are_found_among_few_strings_and_among_enough_for_hashes_to_collide() {
    let mut random = StdRng::seed_from_u64(1);
    for (rows, distinct, width) in
        [(0, 1, 0), (1, 1, 20), (5000, 512, 3), (5000, 520, 3), (5000, 9, 13), (5000, 2001, 13), (400_000, 1 << 22, 14)]
    {
        let text = |number: u32| format!("{number:0width$}", width = width - (number as usize % 2).min(width));
        let empty_share = if distinct % 2 == 1 { 0.6 } else { 0.0 };
        let string =
            |_| if random.random_bool(empty_share) { String::new() } else { text(random.random_range(0..distinct)) };
        let strings: Vec<String> = (0..rows).map(string).collect();
        let (mut known, mut firsts) = (std::collections::HashMap::new(), Vec::new());
        let code = |(string, row)| {
            *known.entry(string).or_insert_with(|| {
                firsts.push(row);
                firsts.len() as u32 - 1
            })
        };
        let codes: Vec<u32> = strings.iter().zip(0..).map(code).collect();
        let found = pando_storage::encoding::find_repeats(&arrow::array::BinaryViewArray::from_iter_values(&strings));
        assert!(found == (firsts, codes), "{rows} rows of {distinct}");
    }
}
