mod flamdex;
mod golden;
mod sqar;
mod support;
