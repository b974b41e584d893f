//! Loads files as users write them, and checks every stored value.

mod baseline;
mod columnar;
mod delimited;
mod json;
mod keyed;
mod later_loads;
mod lines;
mod properties;
mod reloading;
mod runner;
mod scan;
mod simulation;
mod sources;
mod support;
mod types;
mod updates;
mod upkeep;
