mod changes;
mod faults;
mod growth;
mod races;
mod support;
