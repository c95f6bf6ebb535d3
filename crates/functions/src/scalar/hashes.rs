//! Hashes. They decide which shard a row goes to, so each equals ClickHouse's bit for bit.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray};
use pando_types::{DataType, Result, fail};
use sha2::Digest;
use xxhash_rust::{xxh3::xxh3_64, xxh32::xxh32, xxh64::xxh64};

use super::hash_algorithms::*;
use super::hash_lanes;
use super::strings::of_one;
use crate::columns::{self, Number};
use crate::kernel::{Call, Kernel};
use crate::registry::Registry;

/// How one hash treats numbers and strings, and joins the hashes of several values. Each function takes whole columns,
/// so that its loop has the hash within it.
#[derive(Clone, Copy)]
struct Algorithm<Hash> {
    bytes: fn(&[u8]) -> Hash,
    strings: fn(&BinaryViewArray) -> Vec<Hash>,
    /// Without this, a number is hashed as its little-endian bytes.
    numbers: Option<OfNumbers<Hash>>,
    /// For the size of an array.
    size: fn(u64) -> Hash,
    combine: fn(Hash, Hash) -> Hash,
    combine_all: fn(&[Hash], &[Hash]) -> Vec<Hash>,
}

type OfNumbers<Hash> = fn(&[u64]) -> Vec<Hash>;

macro_rules! algorithm {
    ($bytes:expr, $size:expr, $combine:expr) => {
        Algorithm {
            bytes: $bytes,
            strings: |strings| strings.bytes_iter().map($bytes).collect(),
            numbers: None,
            size: $size,
            combine: $combine,
            combine_all: |earlier, own| earlier.iter().zip(own).map(|(&a, &b)| $combine(a, b)).collect(),
        }
    };
}

const CITY: Algorithm<u64> = Algorithm {
    numbers: Some(|numbers| columns::map(numbers, int_hash64)),
    ..algorithm!(naive_cityhash::cityhash64, int_hash64, city_pair)
};

fn sip_pair(a: u64, b: u64) -> u64 {
    sip64([a, b].map(u64::to_le_bytes).as_flattened())
}

fn md5_pair(a: u64, b: u64) -> u64 {
    half_md5([a, b].map(u64::to_le_bytes).as_flattened())
}

fn wide_pair(a: u64, b: u64) -> u64 {
    int_hash64(a) ^ b
}

fn narrow_pair(a: u32, b: u32) -> u32 {
    int_hash32(a.into()) ^ b
}

/// The hash of no values.
const NOTHING: u64 = 0xe28d_bde7_fe22_e41c;

pub(super) fn register(all: &mut Registry) {
    for (name, algorithm) in [
        ("cityHash64", CITY),
        ("sipHash64", Algorithm { strings: hash_lanes::sip64s, ..algorithm!(sip64, int_hash64, sip_pair) }),
        ("halfMD5", algorithm!(half_md5, int_hash64, md5_pair)),
        ("xxHash64", algorithm!(|bytes| xxh64(bytes, 0), int_hash64, city_pair)),
        ("xxh3", algorithm!(xxh3_64, int_hash64, city_pair)),
        ("murmurHash2_64", algorithm!(murmur2_64, int_hash64, wide_pair)),
        ("murmurHash3_64", algorithm!(murmur3_64, int_hash64, wide_pair)),
    ] {
        all.add(name, move |call| general(call, DataType::UInt64, algorithm, NOTHING));
    }
    for (name, algorithm) in [
        ("xxHash32", algorithm!(|bytes| xxh32(bytes, 0), int_hash32, narrow_pair)),
        ("murmurHash3_32", algorithm!(murmur3_32, int_hash32, narrow_pair)),
    ] {
        all.add(name, move |call| general(call, DataType::UInt32, algorithm, NOTHING as u32));
    }
    all.add("sipHash128", |call| {
        fn pair(a: i128, b: i128) -> i128 {
            sip128([a, b].map(i128::to_le_bytes).as_flattened()).cast_signed()
        }
        let algorithm = algorithm!(|bytes| sip128(bytes).cast_signed(), |size| int_hash32(size).into(), pair);
        let Kernel { run, .. } = general(call, crate::cast::WIDE, algorithm, NOTHING.into())?;
        Ok(Kernel::new(DataType::FixedString(16), move |args, rows| columns::as_bytes(&run(args, rows)?)))
    });
    all.add("javaHash", |call| {
        call.expect(&[|ty| ty.is_string() || ty.is_signed()])?;
        let of_text = |text: &[u8]| {
            text.iter().fold(0i32, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.cast_signed().into()))
        };
        Ok(match call.ty(0) {
            DataType::Int64 => Kernel::unary(DataType::Int32, |x: i64| (x ^ x >> 32) as i32),
            ty if ty.is_signed() => Kernel::identity(DataType::Int32).takes([DataType::Int32]),
            _ => Kernel::of_string(DataType::Int32, of_text),
        })
    });
    all.add("intHash64", |call| of_integer(call, Kernel::unary(DataType::UInt64, int_hash64)));
    all.add("intHash32", |call| of_integer(call, Kernel::unary(DataType::UInt32, int_hash32)));
    all.add("CRC32", of_one(|| Kernel::of_string(DataType::UInt32, crc32fast::hash)));
    all.add(
        "MD5",
        of_one(|| {
            Kernel::new(DataType::FixedString(16), |args, _| hash_lanes::md5s(args[0].array.as_binary_view())).costly()
        }),
    );
    all.add("SHA1", of_one(digest::<sha1::Sha1>));
    all.add("SHA256", of_one(digest::<sha2::Sha256>));
    all.add("jumpConsistentHash", |call| {
        call.expect(&[DataType::is_integer, DataType::is_integer])?;
        let buckets =
            call.constant(1, "positive Int32", |value| i32::try_from(value.as_i64()?).ok().filter(|&n| n > 0))?;
        Ok(Kernel::unary(DataType::Int32, move |key| jump(key, buckets)).takes([DataType::UInt64]))
    });
}

fn of_integer(call: &Call, kernel: Kernel) -> Result<Kernel> {
    call.expect(&[|ty| {
        ty.is_integer()
            || ty.enum_values().is_some()
            || matches!(ty, DataType::Date | DataType::Date32 | DataType::DateTime(_) | DataType::IPv4)
    }])?;
    Ok(kernel.takes([DataType::UInt64]))
}

fn digest<D: Digest>() -> Kernel {
    let kernel = Kernel::rewrite(|bytes, out| {
        out.extend_from_slice(&D::digest(bytes));
        Ok(())
    });
    kernel.giving(DataType::FixedString(<D as Digest>::output_size()))
}

fn general<Hash: Number>(call: &Call, result: DataType, algorithm: Algorithm<Hash>, nothing: Hash) -> Result<Kernel> {
    fn is_supported(ty: &DataType) -> bool {
        match ty.plain() {
            DataType::Tuple(elements) => elements.iter().all(|element| is_supported(&element.ty)),
            DataType::Nullable(_) | DataType::AggregateFunction { .. } => false,
            _ => ty.element().is_none_or(|element| is_supported(&element)),
        }
    }
    if let Some(ty) = call.types().find(|ty| !is_supported(ty)) {
        fail!(NOT_IMPLEMENTED, "Function {} does not support arguments of type {ty}", call.name);
    }
    let ty = DataType::tuple(call.types().cloned());
    Ok(Kernel::new(result, move |args, rows| {
        let tuples = pando_types::tuple_array(columns::whole_arrays(args, rows)?, rows)?;
        Ok(Hash::array(algorithm.absorb(None, &ty, &tuples).unwrap_or_else(|| vec![nothing; rows])))
    }))
}

/// A 64-bit hash of each row of any columns, the same on every node. It ignores which rows are NULL.
pub(crate) fn hash_rows(columns: &[ArrayRef]) -> Vec<u64> {
    let algorithm = Algorithm { numbers: Some(|numbers| columns::map(numbers, mix64)), ..CITY };
    let hashes = columns.iter().fold(None, |earlier, column| algorithm.absorb(earlier, &DataType::Nothing, column));
    hashes.unwrap_or_else(|| vec![0; columns.first().map_or(0, |column| column.len())])
}

impl<Hash: Number> Algorithm<Hash> {
    /// Joins a column to the hashes of those before it. A tuple hashes as its elements would if they were arguments,
    /// and an array as its size followed by its members. `ty` may be `Nothing`, if any hash will do.
    fn absorb(self, earlier: Option<Vec<Hash>>, ty: &DataType, column: &ArrayRef) -> Option<Vec<Hash>> {
        if let Some(tuples) = column.as_struct_opt() {
            let types = if let DataType::Tuple(elements) = ty.plain() { elements.as_slice() } else { &[] };
            return tuples.columns().iter().enumerate().fold(earlier, |earlier, (index, element)| {
                self.absorb(earlier, types.get(index).map_or(&DataType::Nothing, |field| &field.ty), element)
            });
        }
        let joined = |own: Vec<Hash>| match earlier {
            Some(earlier) => (self.combine_all)(&earlier, &own),
            None => own,
        };
        if column.as_list_opt::<i32>().is_none() {
            return Some(joined(self.of_scalars(ty.plain(), column)));
        }
        let (offsets, members) = columns::list_parts(column);
        let members = self.absorb(None, &ty.element().unwrap_or(DataType::Nothing), &members).unwrap_or_default();
        let sizes = joined(offsets.lengths().map(|size| (self.size)(size as u64)).collect());
        let row = |(hash, ends): (Hash, &[i32])| {
            members.get(ends[0] as usize..ends[1] as usize).unwrap_or_default().iter().copied().fold(hash, self.combine)
        };
        Some(sizes.into_iter().zip(offsets.windows(2)).map(row).collect())
    }

    fn of_scalars(self, ty: &DataType, column: &ArrayRef) -> Vec<Hash> {
        if let Some(strings) = column.as_binary_view_opt() {
            // ClickHouse holds a UUID's bytes in the opposite order.
            let uuid = |held: &[u8]| (self.bytes)(&held.iter().rev().copied().collect::<Vec<_>>());
            return if *ty == DataType::Uuid {
                strings.bytes_iter().map(uuid).collect()
            } else {
                (self.strings)(strings)
            };
        }
        let is_scaled = matches!(ty, DataType::Decimal { .. } | DataType::DateTime64 { .. });
        crate::with_number!(column.data_type(), T => match self.numbers {
            Some(hash) if !is_scaled && size_of::<T>() <= 8 => hash(&columns::map(T::slice(column), |number| {
                let (bytes, mut widened) = (number.to_le_bytes(), [0; 16]);
                widened[..bytes.len()].copy_from_slice(&bytes);
                u128::from_le_bytes(widened) as u64
            })),
            _ => T::slice(column).iter().map(|number| (self.bytes)(&number.to_le_bytes())).collect(),
        })
    }
}
