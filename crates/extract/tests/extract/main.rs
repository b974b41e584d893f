mod faults;
mod pacing;
mod support;
mod values;
