mod arithmetic;
mod limits;
mod names;
mod pushdown;
mod served;
mod slt;
mod spilling;
mod support;
