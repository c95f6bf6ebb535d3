//! Holds each operator to the answers of DataFusion's plain one, on seeded random tables.

mod binding;
mod engines;
mod operators;
mod tables;
