//! IP addresses.

use std::net::IpAddr;

use arrow::buffer::BooleanBuffer;
use pando_types::{DataType, ErrorCode, Result, text};

use crate::columns::{Datum, bits_array};
use crate::kernel::Kernel;
use crate::registry::Registry;

pub(super) fn register(all: &mut Registry) {
    use DataType::{FixedString, IPv4, IPv6, String, UInt32};
    all.add("IPv4NumToString inet_ntoa", |call| {
        call.expect(&[|ty| ty.is_integer() || *ty == IPv4])?;
        Kernel::identity(IPv4).takes([IPv4]).cast_to(&String, call.zone)
    });
    all.add("IPv4StringToNum inet_aton", |call| {
        call.expect(&[DataType::is_string]).map(|()| Kernel::identity(UInt32).takes([IPv4]))
    });
    all.add("IPv6NumToString inet6_ntoa", |call| {
        call.expect(&[|ty| matches!(ty, FixedString(16) | IPv6)])?;
        Kernel::identity(IPv6).cast_to(&String, call.zone)
    });
    all.add("IPv6StringToNum inet6_aton", |call| {
        call.expect(&[DataType::is_string])?;
        Ok(Kernel::identity(String).takes([String]).cast_to(&IPv6, call.zone)?.giving(FixedString(16)))
    });
    all.add("isIPAddressInRange", |call| {
        call.expect(&[|ty| ty.is_string() || matches!(ty, IPv4 | IPv6), DataType::is_string])?;
        let run = |args: &[Datum], rows| {
            let (addresses, ranges, mut range) = (args[0].strings(), args[1].strings(), None);
            let holds = |row| {
                if row == 0 || !args[1].constant {
                    range = Some(parse::<ipnet::IpNet>(ranges(row), "a range such as 10.0.0.0/8")?);
                }
                let address = parse::<IpAddr>(addresses(row), "an IP address")?;
                Ok(range.is_some_and(|range| range.contains(&address)))
            };
            Ok(bits_array(BooleanBuffer::from((0..rows).map(holds).collect::<Result<Vec<_>>>()?)))
        };
        Ok(Kernel::new(DataType::UInt8, run).takes([String, String]).can_fail().costly())
    });
}

fn parse<T: std::str::FromStr>(bytes: &[u8], wanted: &str) -> Result<T> {
    let parsed = str::from_utf8(bytes).ok().and_then(|text| text.parse().ok());
    parsed.ok_or_else(|| text::cannot_parse(ErrorCode::CANNOT_PARSE_TEXT, bytes, wanted))
}
