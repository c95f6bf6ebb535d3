//! Storage, tested through real parts.

mod arithmetic;
mod durability;
mod encoding;
mod engines;
mod fixture;
mod masks;
mod merges;
mod mutations;
mod pruning;
