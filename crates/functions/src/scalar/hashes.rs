//! Hashes. They decide which shard a row goes to, so each equals ClickHouse's bit for bit.

use std::hash::Hasher;

use arrow::array::{Array, ArrayRef, AsArray};
use pando_types::{DataType, Result, Value, fail};
use sha2::Digest;
use xxhash_rust::{xxh3::xxh3_64, xxh32::xxh32, xxh64::xxh64};

use super::strings::of_one;
use crate::columns::{self, Datum, Number};
use crate::kernel::{Call, Kernel, MANY};
use crate::registry::Registry;

/// How one 64-bit hash treats numbers and strings, and joins the hashes of several arguments.
#[derive(Clone, Copy)]
struct Algorithm {
    bytes: fn(&[u8]) -> u64,
    /// Without this, a number is hashed as its little-endian bytes.
    number: Option<fn(u64) -> u64>,
    combine: fn(u64, u64) -> u64,
}

const CITY: Algorithm = Algorithm { bytes: naive_cityhash::cityhash64, number: Some(int_hash64), combine: city_pair };
const SIP: Algorithm = Algorithm { bytes: sip_hash, number: None, combine: |a, b| sip_hash(&pair_bytes(a, b)) };
const HALF_MD5: Algorithm = Algorithm { bytes: half_md5, number: None, combine: |a, b| half_md5(&pair_bytes(a, b)) };
const XX64: Algorithm = Algorithm { bytes: |bytes| xxh64(bytes, 0), number: None, combine: city_pair };
const XX3: Algorithm = Algorithm { bytes: xxh3_64, number: None, combine: city_pair };
const XX32: Algorithm =
    Algorithm { bytes: |bytes| xxh32(bytes, 0).into(), number: None, combine: |a, b| u64::from(int_hash32(a)) ^ b };

pub(super) fn register(all: &mut Registry) {
    all.add("cityHash64", |call| general(call, CITY));
    all.add("sipHash64", |call| general(call, SIP));
    all.add("halfMD5", |call| general(call, HALF_MD5));
    all.add("xxHash64", |call| general(call, XX64));
    all.add("xxh3", |call| general(call, XX3));
    all.add("xxHash32", |call| general(call, XX32)?.cast_to(&DataType::UInt32, call.zone));
    all.add("intHash64", |call| of_integer(call, Kernel::unary(DataType::UInt64, int_hash64)));
    all.add("intHash32", |call| of_integer(call, Kernel::unary(DataType::UInt32, int_hash32)));
    all.add("CRC32", of_one(|| Kernel::of_string(DataType::UInt32, crc32fast::hash)));
    all.add("MD5", of_one(digest::<md5::Md5>));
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
        ty.is_integer() || ty.enum_values().is_some() || matches!(ty, DataType::Date | DataType::DateTime(_))
    }])?;
    Ok(kernel.takes([DataType::UInt64]))
}

fn digest<D: Digest>() -> Kernel {
    let kernel = Kernel::rewrite(|bytes, out| {
        out.extend_from_slice(&D::digest(bytes));
        Ok(())
    });
    Kernel { result: DataType::FixedString(<D as Digest>::output_size()), ..kernel }
}

fn general(call: &Call, algorithm: Algorithm) -> Result<Kernel> {
    call.count(1..=MANY)?;
    fn is_supported(ty: &DataType) -> bool {
        match ty {
            DataType::Tuple(elements) => {
                !elements.is_empty() && elements.iter().all(|element| is_supported(element.ty.plain()))
            }
            _ => {
                !ty.is_nullable()
                    && (ty.is_string()
                        || ty.width().is_some_and(|width| width <= 8) && ty.scale() == 0 && !ty.is_decimal())
            }
        }
    }
    if let Some(ty) = call.types().find(|ty| !is_supported(ty)) {
        fail!(NOT_IMPLEMENTED, "Function {} does not support arguments of type {ty}", call.name);
    }
    Ok(Kernel::new(DataType::UInt64, move |args: &[Datum], rows| {
        let arrays = args.iter().map(|argument| argument.clone().into_array(rows)).collect::<Result<Vec<_>>>()?;
        Ok(u64::array(hash_columns(&arrays, algorithm)))
    }))
}

/// A 64-bit hash of each row of any columns, the same on every node. It ignores which rows are NULL.
pub(crate) fn hash_rows(columns: &[ArrayRef]) -> Vec<u64> {
    hash_columns(columns, Algorithm { number: Some(mix64), ..CITY })
}

/// A tuple hashes as its elements would if they were arguments.
fn hash_columns(columns: &[ArrayRef], algorithm: Algorithm) -> Vec<u64> {
    fn leaves(array: &ArrayRef) -> Vec<ArrayRef> {
        array
            .as_struct_opt()
            .map_or_else(|| vec![array.clone()], |tuple| tuple.columns().iter().flat_map(leaves).collect())
    }
    let hashes = columns.iter().flat_map(leaves).map(|column| hash_column(&column, algorithm));
    let combined =
        hashes.reduce(|all, next| all.into_iter().zip(next).map(|(a, b)| (algorithm.combine)(a, b)).collect());
    combined.unwrap_or_else(|| vec![0; columns.first().map_or(0, |column| column.len())])
}

fn hash_column(column: &ArrayRef, algorithm: Algorithm) -> Vec<u64> {
    if let Some(strings) = column.as_binary_view_opt() {
        return strings.bytes_iter().map(algorithm.bytes).collect();
    }
    if !column.data_type().is_primitive() {
        return Value::all_of(column)
            .iter()
            .map(|value| (algorithm.bytes)(&postcard::to_stdvec(value).unwrap_or_default()))
            .collect();
    }
    crate::with_number!(column.data_type(), T => columns::map(T::slice(column), |number| {
        let (bytes, mut widened) = (number.to_le_bytes(), [0; 16]);
        widened[..bytes.len()].copy_from_slice(&bytes);
        match algorithm.number {
            Some(hash) if bytes.len() <= 8 => hash(u128::from_le_bytes(widened) as u64),
            _ => (algorithm.bytes)(&bytes),
        }
    }))
}

/// MurmurHash3's finaliser.
pub(crate) fn mix64(mut x: u64) -> u64 {
    x = (x ^ x >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
    x = (x ^ x >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
    x ^ x >> 33
}

fn int_hash64(x: u64) -> u64 {
    mix64(x ^ 0x4CF2_D2BA_AE6D_A887)
}

/// Thomas Wang's 64-to-32-bit mix, with rotations and ClickHouse's salt.
fn int_hash32(x: u64) -> u32 {
    let mut key = x ^ 0x75D9_543D_E018_BF45;
    key = (!key).wrapping_add(key << 18);
    key = (key ^ key.rotate_right(31)).wrapping_mul(21);
    key ^= key.rotate_right(11);
    key = key.wrapping_add(key << 6);
    (key ^ key.rotate_right(22)) as u32
}

/// CityHash's fold of 128 bits into 64.
fn city_pair(low: u64, high: u64) -> u64 {
    let stir = |x: u64| {
        let product = x.wrapping_mul(0x9ddf_ea08_eb38_2d69);
        product ^ product >> 47
    };
    stir(high ^ stir(low ^ high)).wrapping_mul(0x9ddf_ea08_eb38_2d69)
}

fn pair_bytes(first: u64, second: u64) -> [u8; 16] {
    (u128::from(second) << 64 | u128::from(first)).to_le_bytes()
}

fn sip_hash(bytes: &[u8]) -> u64 {
    let mut hasher = siphasher::sip::SipHasher24::new();
    hasher.write(bytes);
    hasher.finish()
}

fn half_md5(bytes: &[u8]) -> u64 {
    md5::Md5::digest(bytes).iter().take(8).fold(0, |half, &byte| half << 8 | u64::from(byte))
}

/// Lamping and Veach's jump consistent hash.
fn jump(mut key: u64, buckets: i32) -> i32 {
    let (mut bucket, mut next) = (0, 0i64);
    while next < buckets.into() {
        bucket = next;
        key = key.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        next = ((bucket + 1) as f64 * ((1u64 << 31) as f64 / ((key >> 33) + 1) as f64)) as i64;
    }
    bucket as i32
}
