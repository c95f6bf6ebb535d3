//! Real replicas on simulated disks, wires and time: scripted races, and random ones from a seed.

mod planner;
mod scenarios;
mod simulation;
mod values;
mod world;
