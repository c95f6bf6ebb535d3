//! The binary, as its users meet it: a process with ports.

mod cluster;
mod http;
mod native;
mod process;
